-- Record what has happened in the cluster. Returns 0, and does nothing, while a worker has its turn.
local epoch, role, holder = ARGV[1], ARGV[2], ARGV[3]
local state = state_in(epoch, true)
require_leader(role, holder)
if others_turn(holder) then return 0 end

-- Returns, by UID, the node of each pod that was assumed.
local function stop_waiting(all_uids)
  local uids, assumed_on = {}, {}
  for i, is_pending in ipairs(redis.call('SMISMEMBER', key('pending'), unpack(all_uids))) do
    if is_pending == 1 then uids[#uids + 1] = all_uids[i] end
  end
  if #uids == 0 then return assumed_on end
  local reservations = redis.call('HMGET', key('objects:Reservation'), unpack(uids))
  for i, ticket in ipairs(redis.call('HMGET', key('tickets'), unpack(uids))) do
    if ticket then assumed_on[uids[i]] = string.match(ticket, '^%S* %S* (.*)$') end
    if reservations[i] then end_reservation(uids[i]) end
  end
  redis.call('SREM', key('pending'), unpack(uids))
  for _, table_name in ipairs({ 'refusals', 'tickets', 'assumed' }) do delete_all(table_name, uids) end
  return assumed_on
end

-- The pods have a node, or have finished, and did not before. Returns the events that this makes.
local function settle(uids, nodes)
  local assumed_on, unplanned, wake = stop_waiting(uids), {}, 0
  for i, uid in ipairs(uids) do
    if assumed_on[uid] ~= nodes[i] then -- anything but a bind that confirms its assumption changes what fits
      wake = bit.bor(wake, nodes[i] ~= '' and ARRIVALS or 0, assumed_on[uid] and DEPARTURES or 0)
      unplanned[#unplanned + 1] = uid
    end
  end
  delete_all('decisions', unplanned)
  return wake
end

for _, chunk in ipairs(read_chunks(4)) do
  local wake = chunk.wake
  if chunk.verb == 'reserve' then
    reserve_all(still_waiting(chunk))
  elseif chunk.verb == 'gone' then
    if chunk.kind == 'Pod' then
      delete_all('decisions', chunk.names)
      if next(stop_waiting(chunk.names)) then wake = bit.bor(wake, DEPARTURES) end
    end
    delete_all('objects:' .. chunk.kind, chunk.names)
    log(chunk.joined, wake, #chunk.names)
  else
    if chunk.verb == 'pending' then
      redis.call('SADD', key('pending'), unpack(chunk.names))
    elseif chunk.verb == 'settled' then
      wake = bit.bor(wake, settle(chunk.names, chunk.details))
    end
    set_all('objects:' .. chunk.kind, chunk.names, chunk.changes)
    log(chunk.joined, wake, #chunk.names)
  end
end
append(state)
return 1
