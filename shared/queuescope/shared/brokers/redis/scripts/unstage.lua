-- After fence.lua. KEYS[3]: a staging list. ARGV[2..3]: how many chunks PostgreSQL had before, and has now.
-- ARGV[4..5]: how many entries to drop, and the last of them. Returns 1, or nil if they are not there.
local count = tonumber(ARGV[4])
if tonumber(redis.call('HGET', state, 'chunks') or 0) ~= tonumber(ARGV[2]) then return nil end
if count > 0 and redis.call('LINDEX', KEYS[3], -count) ~= ARGV[5] then return nil end
hold_lock()
redis.call('LTRIM', KEYS[3], 0, -(count + 1))
redis.call('HSET', state, 'chunks', ARGV[3])
return 1
