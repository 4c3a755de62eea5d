-- KEYS: the stream, and its count of events. ARGV: the packed batch, its events, the cap in bytes,
-- seconds until the keys expire, and the consumer group.
-- Returns 1 when appended, and 0 when the stream is full.
local used = redis.call('MEMORY', 'USAGE', KEYS[1], 'SAMPLES', 0)
if not used then
  redis.call('XGROUP', 'CREATE', KEYS[1], ARGV[5], '0', 'MKSTREAM')
  redis.call('DEL', KEYS[2])
  used = 0
end
local fits = used + #ARGV[1] <= tonumber(ARGV[3])
if fits then
  redis.call('XADD', KEYS[1], '*', 'events', ARGV[2], 'batch', ARGV[1])
  redis.call('INCRBY', KEYS[2], ARGV[2])
end
redis.call('EXPIRE', KEYS[1], ARGV[4])
redis.call('EXPIRE', KEYS[2], ARGV[4])
return fits and 1 or 0
