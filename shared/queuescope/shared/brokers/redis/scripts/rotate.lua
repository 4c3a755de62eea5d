-- After changes.lua and rotation.lua. ARGV[3..5]: how many entries of the front were judged, the last of them,
-- and the anchor for what follows them. ARGV[6..]: their changes.
-- Returns {how many are still to judge, how many went round or left, how many changes it made}.
local taken = begin_step(tonumber(ARGV[3]), ARGV[4])
local wanted, changes, staying = {}, {}, {}
for at = 6, #ARGV, 3 do wanted[ARGV[at]] = at end
for index = #taken, 1, -1 do
  local at = wanted[taken[index]]
  if at then changes[#changes + 1] = at end
  if not at or action == 'cancel' then staying[#staying + 1] = at and ARGV[at + 1] or taken[index] end
end
stage(changes)
redis.call('HSET', state, 'anchor', ARGV[5])
return {end_step(#taken, staying), #taken, #changes}
