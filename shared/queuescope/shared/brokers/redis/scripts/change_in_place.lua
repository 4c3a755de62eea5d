-- After changes.lua and positions.lua. ARGV[3]: where the entry was. ARGV[4..6]: one change.
-- Returns where the entry was found, GONE, or ADRIFT, which includes being too deep to remove.
-- LREM compares every entry between an end and its match, and blocks Redis meanwhile.
local REACH = 50000
local position = locate(list, ARGV[4], tonumber(ARGV[3]))
if position < 0 then return position end
local after = redis.call('LLEN', list) - 1 - position
if action ~= 'cancel' and math.min(position, after) > REACH then return ADRIFT end
stage({4})
if action == 'cancel' then
  redis.call('LSET', list, -(position + 1), ARGV[5])
else
  redis.call('LREM', list, position <= after and -1 or 1, ARGV[4])
end
return position
