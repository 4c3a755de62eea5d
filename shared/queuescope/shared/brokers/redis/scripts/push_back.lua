-- Moves one unacknowledged message to the front of a list.
-- KEYS: the unacked hash, the unacked index, the list.
-- ARGV: the tag, when it was taken, its entry as it was read, the message to push.
-- Returns 'restored'; 'missing' when that delivery is over; 'changed' when the entry was rewritten;
-- or 'not_a_list'.
local tag = ARGV[1]
local entry = redis.call('HGET', KEYS[1], tag)
-- A message keeps its tag when it is delivered again, so only the time tells the deliveries apart.
if not entry or tonumber(redis.call('ZSCORE', KEYS[2], tag)) ~= tonumber(ARGV[2]) then return 'missing' end
if entry ~= ARGV[3] then return 'changed' end
local kind = redis.call('TYPE', KEYS[3]).ok
if kind ~= 'list' and kind ~= 'none' then return 'not_a_list' end
-- Redis does not roll back. The push is the write that it can refuse, as at maxmemory, so it goes first.
redis.call('RPUSH', KEYS[3], ARGV[4])
redis.call('HDEL', KEYS[1], tag)
redis.call('ZREM', KEYS[2], tag)
return 'restored'
