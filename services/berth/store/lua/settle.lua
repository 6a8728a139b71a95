-- Move an assumption on to a newer version of its pod, or release it. The caller has seen the pod unbound at a version
-- after the ticket's, so no bind made under that ticket can land. Returns 0 if the ticket is no longer the current one.
local epoch, uid, ticket, next_ticket, change, refusal = unpack(ARGV)
local state = state_in(epoch)
if redis.call('HGET', key('tickets'), uid) ~= ticket then return 0 end
if next_ticket ~= '' then
  redis.call('HSET', key('tickets'), uid, next_ticket)
  redis.call('HSET', key('assumed'), uid, change)
  log(change, 0)
else
  for _, name in ipairs({ 'tickets', 'assumed', 'decisions' }) do redis.call('HDEL', key(name), uid) end
  redis.call('HSET', key('refusals'), uid, refusal)
  log(change, DEPARTURES)
  log(refusal, 0)
end
append(state)
return 1
