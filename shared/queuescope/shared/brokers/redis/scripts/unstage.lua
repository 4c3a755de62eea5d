-- After fence.lua. KEYS[2]: a staging list. ARGV[2..3]: the number and size of a chunk that PostgreSQL has.
-- Drops those entries. Returns 1.
redis.call('LTRIM', KEYS[2], 0, -(ARGV[3] + 1))
redis.call('HSET', state, 'chunks', ARGV[2] + 1)
return 1
