-- KEYS[1]: a hash. ARGV[1]: a budget in bytes. ARGV[2..]: fields.
-- Returns the values of the first fields, false for a missing one, and stops once the budget is spent.
local values, bytes = {}, 0
for index = 2, #ARGV do
  local value = redis.call('HGET', KEYS[1], ARGV[index])
  values[#values + 1] = value
  bytes = bytes + (value and #value or 0)
  if bytes >= tonumber(ARGV[1]) then break end
end
return values
