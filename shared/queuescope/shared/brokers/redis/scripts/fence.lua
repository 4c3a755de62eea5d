-- The start of each script that changes a queue. KEYS[1..2]: the operation's state, and the queue's lock.
-- ARGV[1]: the attempt. Returns, having changed nothing, nil if the state is not as this attempt left it, and
-- 'LOCKED' if another installation has the queue.
local LOCK_SECONDS = 30
local state, lock = KEYS[1], KEYS[2]
if redis.call('HGET', state, 'attempt') ~= ARGV[1] then return nil end
if (redis.call('GET', lock) or state) ~= state then return 'LOCKED' end

-- At maxmemory Redis refuses a script only if its first write could add data, which this one cannot.
local function hold_lock()
  redis.call('HDEL', state, 'absent')
  redis.call('SET', lock, state, 'EX', LOCK_SECONDS)
end

local function push(command, list, entries)
  if #entries > 0 then redis.call(command, list, unpack(entries)) end
end

local function count_staged(count)
  redis.call('HSET', state, 'staged', (redis.call('HGET', state, 'staged') or 0) + count)
end

