-- KEYS: the stream, and its count of events. ARGV: the consumer group, then each entry's id and events.
-- Deleting comes first, which lets the script run on a Redis that is out of memory. Returns nothing.
for index = 2, #ARGV, 2 do
  if redis.call('XDEL', KEYS[1], ARGV[index]) == 1 then
    redis.call('DECRBY', KEYS[2], ARGV[index + 1])
  end
  redis.call('XACK', KEYS[1], ARGV[1], ARGV[index])
end
