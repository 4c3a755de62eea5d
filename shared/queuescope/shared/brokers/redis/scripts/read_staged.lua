-- After fence.lua and positions.lua. KEYS[3]: a staging list. ARGV[2..4]: how many chunks must have been dropped
-- from staging, the most entries to read, and a budget in bytes.
-- Returns the first entries, or nil if Redis has gone back to a time before that.
if tonumber(redis.call('HGET', state, 'chunks') or 0) ~= tonumber(ARGV[2]) then return nil end
return read(KEYS[3], 0, tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[4]))
