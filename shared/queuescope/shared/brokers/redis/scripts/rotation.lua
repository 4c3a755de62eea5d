-- After `list` is named. One step of taking a list round once: entries leave the front, and those that stay
-- rejoin at the back, so workers can reach them throughout. From the back, the list is then
--   [arrivals since the start][entries that have gone round][entries still to judge]
local MOST_CARRIED, CARRIED_BYTES, LONGEST_SEARCH = 500, 2097152, 50000
local behind, arrivals

-- The caller has judged `count` entries of the front, up to `last`. Returns those that are still there and have
-- not gone round, in Redis's order, and how many workers have taken since.
local function begin_step(count, last)
  local length = redis.call('LLEN', list)
  local saved = redis.call('HMGET', state, 'behind', 'arrivals', 'newest')
  behind, arrivals = tonumber(saved[1] or 0), tonumber(saved[2] or 0)
  if saved[3] then
    local arrived = redis.call('LPOS', list, saved[3], 'MAXLEN', LONGEST_SEARCH)
    if arrived then
      behind, arrivals = behind + arrived, arrivals + arrived
    elseif length <= LONGEST_SEARCH then
      behind, arrivals = length, length -- workers have taken all that was there
    else
      behind, arrivals = 0, 0 -- too much arrived during a pause to find the place again: go round afresh
    end
  end
  behind, arrivals = math.min(behind, length), math.min(arrivals, length)
  local there = count
  if count > 0 and redis.call('LINDEX', list, -count) ~= last then
    local index = redis.call('LPOS', list, last, 'RANK', -1, 'MAXLEN', count)
    there = index and length - index or 0
  end
  local due = math.min(there, length - behind)
  return due > 0 and redis.call('LRANGE', list, -due, -1) or {}, count - there
end

-- Takes `count` entries off the front, and adds `staying` at the back. Returns how many are still to judge.
local function end_step(count, staying)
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
  -- With nothing left to judge, an unknown newest entry reads as "workers have taken all".
  redis.call('HSET', state, 'behind', behind, 'arrivals', arrivals, 'newest', redis.call('LINDEX', list, 0) or '')
  return redis.call('LLEN', list) - behind
end

