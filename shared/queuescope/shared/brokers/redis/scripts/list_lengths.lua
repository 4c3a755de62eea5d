-- KEYS: lists. Returns, for each key that is not empty, its index in KEYS and its length
-- (-1 when the key is not a list).
local found = {}
for index, key in ipairs(KEYS) do
  local length = redis.pcall('LLEN', key)
  if type(length) == 'table' then
    if not string.find(length.err, 'WRONGTYPE') then return length end
    length = -1
  end
  if length ~= 0 then
    found[#found + 1] = {index, length}
  end
end
return found
