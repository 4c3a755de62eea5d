-- After fence.lua. ARGV[2]: how many of the queue's lists are done. Returns 1.
hold_lock()
redis.call('HDEL', state, 'behind', 'arrivals', 'newest', 'anchor')
redis.call('HSET', state, 'lists_done', ARGV[2])
return 1
