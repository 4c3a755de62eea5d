-- After fence.lua. KEYS[2]: a list. ARGV[2]: the chunk's number. ARGV[3..]: its entries, the last to run first.
-- Puts them at the front, unless that was done already. Returns 1 or, having changed nothing, 'OOM',
-- 'WRONGTYPE', or the text of any other refusal.
if tonumber(redis.call('HGET', state, 'chunks') or 0) > tonumber(ARGV[2]) then return 1 end
local pushed = redis.pcall('RPUSH', KEYS[2], unpack(ARGV, 3))
if type(pushed) == 'table' then
  return string.match(pushed.err, '%f[%a]OOM%f[%A]') or string.match(pushed.err, 'WRONGTYPE') or pushed.err
end
redis.call('HSET', state, 'chunks', ARGV[2] + 1)
return 1
