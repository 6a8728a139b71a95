-- Record what has happened in the cluster. Returns 0, and does nothing, while a worker has its turn.
local epoch, role, holder = ARGV[1], ARGV[2], ARGV[3]
local state = state_in(epoch, true)
require_leader(role, holder)
if others_turn(holder) then return 0 end

-- Returns the node on which the pod was assumed, if it was.
local function stop_waiting(uid)
  if redis.call('SREM', key('pending'), uid) == 0 then return nil end
  redis.call('HDEL', key('refusals'), uid)
  end_reservation(uid)
  local ticket = redis.call('HGET', key('tickets'), uid)
  if not ticket then return nil end
  redis.call('HDEL', key('tickets'), uid)
  redis.call('HDEL', key('assumed'), uid)
  return string.match(ticket, '^%S* %S* (.*)$')
end

for i = 4, #ARGV, 6 do
  local verb, kind, name, change, node, wake = unpack(ARGV, i, i + 5)
  wake = tonumber(wake)
  if verb == 'reserve' then
    if is_waiting(name) then reserve(name, change) end
  elseif verb == 'gone' then
    if kind == 'Pod' then
      redis.call('HDEL', key('decisions'), name)
      if stop_waiting(name) then wake = bit.bor(wake, DEPARTURES) end
    end
    redis.call('HDEL', key('objects:' .. kind), name)
    log(change, wake)
  else
    if verb == 'pending' then
      redis.call('SADD', key('pending'), name)
    elseif verb == 'settled' then -- the pod has a node, or has finished, and did not before
      local assumed_on = stop_waiting(name)
      if assumed_on ~= node then -- anything but a bind that confirms its assumption changes what fits
        wake = bit.bor(wake, node ~= '' and ARRIVALS or 0, assumed_on and DEPARTURES or 0)
        redis.call('HDEL', key('decisions'), name)
      end
    end
    redis.call('HSET', key('objects:' .. kind), name, change)
    log(change, wake)
  end
end
append(state)
return 1
