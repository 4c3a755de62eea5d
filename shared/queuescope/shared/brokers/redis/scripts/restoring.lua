-- After fence.lua, and shared by the two scripts that put messages back. KEYS[3..4]: a list, and the receipts.
-- ARGV[2..4]: the removal, its receipt as it must be, and as it becomes.
-- Returns, having changed nothing, nil if the receipt is another; 'WRONGTYPE'; 'OOM' if Redis is full and the
-- receipt would change; or the text of any other refusal.
local list, receipts = KEYS[3], KEYS[4]
if redis.call('HGET', receipts, ARGV[2]) ~= ARGV[3] then return nil end
local kind = redis.call('TYPE', list).ok
if kind ~= 'list' and kind ~= 'none' then return 'WRONGTYPE' end
if ARGV[3] ~= ARGV[4] then
  local probe = redis.pcall('HSET', receipts, ARGV[2], ARGV[3])
  if type(probe) == 'table' then return string.match(probe.err, '%f[%a]OOM%f[%A]') or probe.err end
end
hold_lock()

