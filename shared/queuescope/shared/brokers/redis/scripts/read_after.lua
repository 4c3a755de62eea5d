-- KEYS[1]: a list. ARGV: a position, the most entries to read, a budget in bytes and, optionally, the entry
-- that was just before that position.
-- Returns {the position read from, 1 if that entry was adrift, the entries after it}.
local list, first, most, budget, anchor = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
if not anchor then return {first, 0, read(list, first, most, budget, budget)} end

-- Starting a little early usually finds the anchor without a second walk, unless it alone spends the budget.
local early = math.min(first, 1 + math.floor(budget / 64 / (#anchor + 1000)))
local entries = #anchor < budget / 2 and read(list, first - early, most, budget, #anchor + 1) or {}
for index = math.min(early, #entries - 1), 1, -1 do
  if entries[index] == anchor then return {first - early + index, 0, {unpack(entries, index + 1)}} end
end

local position = locate(list, anchor, math.max(first - 1, 0))
if position ~= ADRIFT then first = position + 1 end
return {first, position == ADRIFT and 1 or 0, read(list, first, most, budget, #anchor + 1)}
