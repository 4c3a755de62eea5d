-- Moves one message from a worker's hands to the head of its queue.
-- KEYS: the unacknowledged hash, its index, the queue's list
-- ARGV: the delivery tag, the entry as it was read, the message
-- Returns 1, or 0 when the entry has changed or gone.
if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then
  return 0
end
-- First, since it is the one step that Redis may refuse.
redis.call('RPUSH', KEYS[3], ARGV[3])
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('ZREM', KEYS[2], ARGV[1])
return 1
