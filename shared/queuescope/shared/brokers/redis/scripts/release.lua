-- KEYS[1..2]: the operation's state, and the queue's lock. Drops both, unless the lock is another's. Returns 1.
redis.call('DEL', KEYS[1])
if redis.call('GET', KEYS[2]) == KEYS[1] then redis.call('DEL', KEYS[2]) end
return 1
