-- After fence.lua, and shared by the two scripts that act on matches.
-- KEYS[3..5]: a list, its staging list, and the list to move to (else the list itself).
-- ARGV[2]: delete, move or cancel. A change is three arguments: the entry, what it becomes, and its record.
-- Returns 'WRONGTYPE', having changed nothing, if the destination is not a list.
local list, staging, destination, action = KEYS[3], KEYS[4], KEYS[5], ARGV[2]
local kind = redis.call('TYPE', destination).ok
if kind ~= 'list' and kind ~= 'none' then return 'WRONGTYPE' end
hold_lock()

-- A deleted entry is staged whole, after its record. Redis undoes nothing when a command fails, so callers
-- remove last.
local function stage(changes)
  local records, rewritten = {}, {}
  for index, at in ipairs(changes) do
    records[index] = action == 'delete' and ARGV[at + 2] .. ARGV[at] or ARGV[at + 2]
    rewritten[index] = ARGV[at + 1]
  end
  if action == 'move' then push('LPUSH', destination, rewritten) end
  push('LPUSH', staging, records)
  count_staged(#records)
end

