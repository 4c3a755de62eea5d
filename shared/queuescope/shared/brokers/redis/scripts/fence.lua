-- The start of each script that changes a queue. KEYS[1]: the operation's state. ARGV[1]: the attempt.
-- Returns nil, having changed nothing, if a later attempt has taken over.
local state = KEYS[1]
if redis.call('HGET', state, 'attempt') ~= ARGV[1] then return nil end

-- At maxmemory Redis refuses a script only if its first write could add data.
local function admit_at_maxmemory()
  redis.call('HDEL', state, 'absent')
end

local function push(command, list, entries)
  if #entries > 0 then redis.call(command, list, unpack(entries)) end
end

