-- After fence.lua. KEYS[3..]: pairs of a list and its staging list. Returns how many entries it staged.
hold_lock()
local staged = 0
for index = 3, #KEYS, 2 do
  if redis.call('TYPE', KEYS[index]).ok == 'list' then
    staged = staged + redis.call('LLEN', KEYS[index])
    redis.call('RENAME', KEYS[index], KEYS[index + 1])
  end
end
count_staged(staged)
redis.call('HSET', state, 'lists_done', (#KEYS - 2) / 2)
return staged
