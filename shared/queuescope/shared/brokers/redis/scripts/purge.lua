-- After fence.lua. KEYS[2..]: pairs of a list and its staging list. Returns how many entries it staged.
admit_at_maxmemory()
local staged = 0
for index = 2, #KEYS, 2 do
  if redis.call('TYPE', KEYS[index]).ok == 'list' then
    staged = staged + redis.call('LLEN', KEYS[index])
    redis.call('RENAME', KEYS[index], KEYS[index + 1])
  end
end
redis.call('HSET', state, 'lists_done', (#KEYS - 1) / 2)
return staged
