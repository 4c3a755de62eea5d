-- KEYS[1..2]: the operation's state, and the queue's lock. ARGV[1]: the attempt.
-- Returns how far earlier attempts got; nil if a later attempt has claimed it; or 'LOCKED'.
-- The state has no expiry, since the volatile-* policies would evict it first.
if tonumber(redis.call('HGET', KEYS[1], 'attempt') or 0) > tonumber(ARGV[1]) then return nil end
if (redis.call('GET', KEYS[2]) or KEYS[1]) ~= KEYS[1] then return 'LOCKED' end
redis.call('HDEL', KEYS[1], 'attempt') -- a first write that is allowed at maxmemory
redis.call('HSET', KEYS[1], 'attempt', ARGV[1])
redis.call('SET', KEYS[2], KEYS[1], 'EX', 30) -- hold_lock in fence.lua renews it
return redis.call('HMGET', KEYS[1], 'chunks', 'lists_done', 'behind', 'anchor')
