-- After restoring.lua and rotation.lua. ARGV[5..6]: how many entries of the front were judged, and the last of them.
-- ARGV[8..]: entries to put among them. ARGV[7]: for each, in two bytes, how many judged entries go before it.
-- Returns how many entries are still to judge.
local taken, passed = begin_step(tonumber(ARGV[5]), ARGV[6])
local staying, index = {}, #taken
for at = 8, #ARGV do
  local high, low = string.byte(ARGV[7], 2 * at - 15, 2 * at - 14)
  while index > 0 and passed < high * 256 + low do
    staying[#staying + 1] = taken[index]
    index, passed = index - 1, passed + 1
  end
  staying[#staying + 1] = ARGV[at]
end
for rest = index, 1, -1 do staying[#staying + 1] = taken[rest] end
local left = end_step(#taken, staying)
redis.call('HSET', receipts, ARGV[2], ARGV[4])
return left
