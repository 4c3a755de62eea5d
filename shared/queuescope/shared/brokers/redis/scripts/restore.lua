-- After restoring.lua. ARGV[5..]: entries, the last to run first. Puts them at the front. Returns 1.
if #ARGV > 4 then redis.call('RPUSH', list, unpack(ARGV, 5)) end
redis.call('HSET', receipts, ARGV[2], ARGV[4])
return 1
