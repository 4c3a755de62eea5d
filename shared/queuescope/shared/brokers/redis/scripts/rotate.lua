-- After changes.lua. One step of taking a list round once: entries leave the front, and those that stay
-- rejoin at the back, so workers can reach them throughout. From the back, the list is then
--   [arrivals since the start][entries that have gone round][entries still to judge]
-- ARGV[3..4]: how many entries of the front were judged, and the last of them. ARGV[5..]: their changes.
-- Returns {how many are still to judge, how many went round or left, how many changes it made}.
local MOST_CARRIED, CARRIED_BYTES, LONGEST_SEARCH = 500, 2097152, 50000
local length = redis.call('LLEN', list)
local saved = redis.call('HMGET', state, 'behind', 'arrivals', 'newest')
local behind, arrivals = tonumber(saved[1] or 0), tonumber(saved[2] or 0)
if saved[3] then
  local arrived = redis.call('LPOS', list, saved[3], 'MAXLEN', LONGEST_SEARCH)
  if arrived then
    behind, arrivals = behind + arrived, arrivals + arrived
  elseif length <= LONGEST_SEARCH then
    return {0, 0, 0} -- workers have taken all that was there
  else
    behind, arrivals = 0, 0 -- too much arrived during a pause to find the place again: go round afresh
  end
end
if length <= behind then return {0, 0, 0} end

-- Workers may have taken some of the judged entries since.
local count = tonumber(ARGV[3])
if redis.call('LINDEX', list, -count) ~= ARGV[4] then
  local index = redis.call('LPOS', list, ARGV[4], 'RANK', -1, 'MAXLEN', count)
  count = index and length - index or 0
end
count = math.min(count, length - behind)

local wanted, changes, staying = {}, {}, {}
for at = 5, #ARGV, 3 do wanted[ARGV[at]] = at end
local taken = count > 0 and redis.call('LRANGE', list, -count, -1) or {}
for index = count, 1, -1 do
  local at = wanted[taken[index]]
  if at then changes[#changes + 1] = at end
  if not at or action == 'cancel' then staying[#staying + 1] = at and ARGV[at + 1] or taken[index] end
end
stage(changes)

-- Arrivals are carried along at the very back, so that they overtake nothing, until they are too many.
if #staying > 0 then
  local carried, bytes = {}, 0
  while arrivals <= MOST_CARRIED and #carried < arrivals and bytes < CARRIED_BYTES do
    carried[#carried + 1] = redis.call('LPOP', list)
    bytes = bytes + #carried[#carried]
  end
  behind, arrivals = behind + #staying, #carried
  for index = #carried, 1, -1 do staying[#staying + 1] = carried[index] end
  push('LPUSH', list, staying)
end
redis.call('LTRIM', list, 0, -(count + 1))

local left = redis.call('LLEN', list) - behind
-- With nothing left to judge, an unknown newest entry reads as "workers have taken all".
redis.call('HSET', state, 'behind', behind, 'arrivals', arrivals, 'newest', redis.call('LINDEX', list, 0) or '')
return {left, count, #changes}
