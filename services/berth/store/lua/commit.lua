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

local chunks = read_chunks(6)

local function conflicts()
  if state.fit > seen then return true end
  for _, chunk in ipairs(chunks) do
    if chunk.verb == 'assume' and #still_waiting(chunk) < #chunk.names then return true end
  end
  return false
end

if conflicts() then
  if turn_ms > 0 then redis.call('SET', key('turn'), holder, 'PX', turn_ms) end
  return { 'conflict', since_seen() }
end

for _, chunk in ipairs(chunks) do
  if chunk.verb == 'assume' then
    set_all('assumed', chunk.names, chunk.changes)
    set_all('decisions', chunk.names, chunk.changes)
    set_all('tickets', chunk.names, chunk.details)
    delete_all('refusals', chunk.names)
    log(chunk.joined, ARRIVALS, #chunk.names)
  elseif chunk.verb == 'refuse' then
    local uids, changes = still_waiting(chunk)
    set_all('refusals', uids, changes)
    log(table.concat(changes), 0, #changes)
  elseif chunk.verb == 'reserve' then
    reserve_all(chunk.names, chunk.changes)
  else
    for _, name in ipairs(chunk.names) do end_reservation(name) end
  end
end
append(state)
redis.call('DEL', key('turn'))
return { 'committed', since_seen() }
