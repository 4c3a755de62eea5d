-- After fence.lua. KEYS[3..4]: the receipts, and their order. ARGV[2]: how many chunks PostgreSQL has.
-- ARGV[3..5]: the removal to write a receipt for, or ''; the time now; and until when the receipt is needed.
-- Returns how many entries were ever staged, or nil if Redis has gone back to a time before the last chunk.
local MOST_PRUNED = 100
if tonumber(redis.call('HGET', state, 'chunks') or 0) ~= tonumber(ARGV[2]) then return nil end
hold_lock()
for _ = 1, MOST_PRUNED do
  local expiry, removal = string.match(redis.call('LINDEX', KEYS[4], 0) or '', '^(%d+) (.*)$')
  if not expiry or tonumber(expiry) > tonumber(ARGV[4]) then break end
  redis.call('HDEL', KEYS[3], removal)
  redis.call('LPOP', KEYS[4])
end
if ARGV[3] ~= '' and not redis.call('HGET', KEYS[3], ARGV[3]) then
  redis.call('HSET', KEYS[3], ARGV[3], '')
  if ARGV[5] ~= '' then redis.call('RPUSH', KEYS[4], ARGV[5] .. ' ' .. ARGV[3]) end
end
return tonumber(redis.call('HGET', state, 'staged') or 0)
