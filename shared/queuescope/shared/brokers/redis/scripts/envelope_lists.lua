-- KEYS: keys that were lists a moment ago.
-- Returns the indexes in KEYS of those that have what may be a kombu envelope at either end, or have gone.
local function may_be_envelope(entry)
  return type(entry) ~= 'string' or string.find(entry, '"properties"', 1, true)
end

local found = {}
for index, key in ipairs(KEYS) do
  if may_be_envelope(redis.pcall('LINDEX', key, -1)) or may_be_envelope(redis.pcall('LINDEX', key, 0)) then
    found[#found + 1] = index
  end
end
return found
