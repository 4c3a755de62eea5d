-- KEYS[1]: the hash of unacknowledged messages. ARGV: triples of a tag, its value, and the new value.
-- Returns, for each, 1 if it was replaced and 0 if it had changed or gone.
local replaced = {}
for at = 1, #ARGV, 3 do
  local same = redis.call('HGET', KEYS[1], ARGV[at]) == ARGV[at + 1]
  if same then
    redis.call('HDEL', KEYS[1], '') -- a first write that is allowed at maxmemory
    redis.call('HSET', KEYS[1], ARGV[at], ARGV[at + 2])
  end
  replaced[#replaced + 1] = same and 1 or 0
end
return replaced
