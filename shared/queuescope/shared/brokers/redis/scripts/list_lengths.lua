-- KEYS: lists. Returns, for each key that is not empty, its index in KEYS and its length
-- (-1 when the key is not a list).
-- Most of the keys do not exist, so halving finds the others in fewer commands than asking for each.
local found = {}

local function search(first, last, existing)
  if existing == 0 then return end
  if existing < last - first + 1 then
    local middle = math.floor((first + last) / 2)
    local early = redis.call('EXISTS', unpack(KEYS, first, middle))
    search(first, middle, early)
    return search(middle + 1, last, existing - early)
  end
  for index = first, last do
    local length = redis.pcall('LLEN', KEYS[index])
    if type(length) == 'table' then
      if not string.find(length.err, 'WRONGTYPE') then error(length) end
      length = -1
    end
    found[#found + 1] = {index, length}
  end
end

search(1, #KEYS, redis.call('EXISTS', unpack(KEYS)))
return found
