-- KEYS[1]: the operation's state. ARGV[1]: the attempt.
-- Returns how far earlier attempts got, or nil if a later attempt has claimed it.
-- The state has no expiry, since the volatile-* policies would evict it first.
if tonumber(redis.call('HGET', KEYS[1], 'attempt') or 0) > tonumber(ARGV[1]) then return nil end
redis.call('HDEL', KEYS[1], 'attempt') -- a first write that is allowed at maxmemory
redis.call('HSET', KEYS[1], 'attempt', ARGV[1])
return redis.call('HMGET', KEYS[1], 'chunks', 'lists_done', 'behind')
