-- After fence.lua. Returns 1.
hold_lock()
return 1
