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

local runs = read_runs(6)

local function conflicts()
  if state.fit > seen then return true end
  for _, run in ipairs(runs) do
    if run.verb == 'assume' and #still_waiting(run) < #run.names then return true end
  end
  return false
end

if conflicts() then
  if turn_ms > 0 then redis.call('SET', key('turn'), holder, 'PX', turn_ms) end
  return { 'conflict', since_seen() }
end

for _, run in ipairs(runs) do
  if run.verb == 'assume' then
    set_all('assumed', run.names, run.changes)
    set_all('decisions', run.names, run.changes)
    set_all('tickets', run.names, run.details)
    delete_all('refusals', run.names)
    log(run.joined, ARRIVALS, #run.names)
  elseif run.verb == 'refuse' then
    local uids, changes = still_waiting(run)
    set_all('refusals', uids, changes)
    log(table.concat(changes), 0, #changes)
  elseif run.verb == 'reserve' then
    reserve_all(run.names, run.changes)
  else
    for _, name in ipairs(run.names) do end_reservation(name) end
  end
end
append(state)
redis.call('DEL', key('turn'))
return { 'committed', since_seen() }
