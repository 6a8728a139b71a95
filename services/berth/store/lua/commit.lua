-- The optimistic commit. The lock is the log's position: a plan is appended only if nothing that affects fit has been
-- logged since the position that its maker saw.
--
-- A version for each node would not do. Workers all like the same nodes, so they would collide on them, and no node's
-- version protects a rule about a zone, or a pod that breaks another pod's anti-affinity.
--
-- Returns the outcome and the entries after that position, the new one included.
local epoch, role, holder, seen, turn_ms = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local state = state_in(epoch)
require_leader(role, holder)
if others_turn(holder) then return { 'busy', {} } end

local function since_seen() return redis.call('XRANGE', key('log'), string.format('%d-0', seen + 1), '+') end

local function conflicts()
  if state.fit > seen then return true end
  for i = 6, #ARGV, 4 do
    if ARGV[i] == 'assume' and not is_waiting(ARGV[i + 1]) then return true end
  end
  return false
end

if conflicts() then
  if turn_ms > 0 then redis.call('SET', key('turn'), holder, 'PX', turn_ms) end
  return { 'conflict', since_seen() }
end

for i = 6, #ARGV, 4 do
  local verb, name, change, detail = unpack(ARGV, i, i + 3)
  if verb == 'assume' then
    redis.call('HSET', key('assumed'), name, change)
    redis.call('HSET', key('decisions'), name, change)
    redis.call('HSET', key('tickets'), name, detail)
    redis.call('HDEL', key('refusals'), name)
    log(change, ARRIVALS)
  elseif verb == 'refuse' then
    if is_waiting(name) then
      redis.call('HSET', key('refusals'), name, change)
      log(change, 0)
    end
  elseif verb == 'reserve' then
    reserve(name, change)
  else
    end_reservation(name)
  end
end
append(state)
redis.call('DEL', key('turn'))
return { 'committed', since_seen() }
