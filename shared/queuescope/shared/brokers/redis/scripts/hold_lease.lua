-- KEYS[1]: the lease. ARGV: this replica's id, and milliseconds to hold it for (0 gives it up).
-- Returns 1 when this replica holds it, and 0 when another does.
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1
