-- The start of each script that works by position. A position counts from the end that workers pop, so it
-- falls as they work; an entry is therefore always checked by its bytes.
local GONE, ADRIFT = -1, -2
local NEAR = 10000

-- In Redis's order: the entry at `first` comes last.
local function range(list, first, count)
  return redis.call('LRANGE', list, -(first + count), -(first + 1))
end

-- Where the entry that was at `hint` is now; GONE if it has left the list; ADRIFT if it moved too far to tell.
local function locate(list, entry, hint)
  if redis.call('LINDEX', list, -(hint + 1)) == entry then return hint end
  local length = redis.call('LLEN', list)
  if hint < NEAR or length <= 2 * NEAR then
    local index = redis.call('LPOS', list, entry, 'RANK', -1, 'MAXLEN', 2 * NEAR)
    return index and length - 1 - index or GONE
  end
  local window = math.min(math.floor(hint / 20), 2000)
  local nearby = range(list, hint - window, window + 100)
  for index = 1, #nearby do
    if nearby[index] == entry then return hint - window + #nearby - index end
  end
  return ADRIFT
end

-- Up to `most` entries from `first` on, in workers' order, stopping once `budget` bytes are spent.
-- Redis cannot tell sizes without reading, so this reads in steps that are small enough for large messages.
-- Each step walks from the nearer end, which is why steps must grow towards the middle of a long list.
local function read(list, first, most, budget, largest)
  local length, entries, count = redis.call('LLEN', list), {}, 0
  while count < most and budget > 0 and first < length do
    local affordable = math.max(4, math.floor(math.min(first, length - first) / 200))
    local step = range(list, first, math.min(most - count, affordable, math.ceil(budget / largest)))
    largest = 1
    for index = #step, 1, -1 do
      local size = #step[index]
      count, budget = count + 1, budget - size
      entries[count] = step[index]
      if size > largest then largest = size end
      if budget <= 0 then break end
    end
    first = first + #step
  end
  return entries
end

