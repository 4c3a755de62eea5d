-- KEYS: the stream, and its count of events.
-- Returns the events that wait, and the age of the oldest entry in milliseconds.
local oldest = redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', 1)[1]
if not oldest then return {0, 0} end
local clock = redis.call('TIME')
local age = clock[1] * 1000 + math.floor(clock[2] / 1000) - string.match(oldest[1], '^%d+')
return {tonumber(redis.call('GET', KEYS[2]) or 0), age}
