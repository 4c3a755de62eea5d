-- KEYS[1]: the operation's receipt, which counts its batches. KEYS[2..]: lists.
-- ARGV[1]: the batch's number. Then for each list, how many messages it gets, and those messages.
-- Returns 1 if it sent them, 0 if they were sent before, and 'WRONGTYPE', having sent none, if a key is no list.
if tonumber(redis.call('GET', KEYS[1]) or 0) > tonumber(ARGV[1]) then return 0 end
for index = 2, #KEYS do
  local kind = redis.call('TYPE', KEYS[index]).ok
  if kind ~= 'list' and kind ~= 'none' then return 'WRONGTYPE' end
end
-- At maxmemory Redis refuses a script only at its first write, so all of this happens or none.
redis.call('SET', KEYS[1], ARGV[1] + 1)
local at = 2
for index = 2, #KEYS do
  local count = tonumber(ARGV[at])
  redis.call('LPUSH', KEYS[index], unpack(ARGV, at + 1, at + count))
  at = at + count + 1
end
return 1
