-- KEYS[1]: a list. ARGV: how many entries to skip from the end that workers pop, the most to read,
-- and a budget in bytes.
-- Returns entries in the order in which workers take them, and stops once the budget is spent.
-- Each LINDEX walks from the end, so keep the skip small.
local entries, bytes = {}, 0
for index = ARGV[1] + 1, ARGV[1] + ARGV[2] do
  local entry = redis.call('LINDEX', KEYS[1], -index)
  if not entry then break end
  entries[#entries + 1] = entry
  bytes = bytes + #entry
  if bytes >= tonumber(ARGV[3]) then break end
end
return entries
