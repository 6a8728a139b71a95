-- Take or renew a role's lease; for 0 ms, give it up. A leader that is late keeps the role until another takes it.
local role, holder, ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
read_state()
local leader = redis.call('HMGET', key('leaders'), role, role .. ':until')
if leader[1] and leader[1] ~= holder and tonumber(leader[2]) > milliseconds() then return 0 end
redis.call('HSET', key('leaders'), role, holder, role .. ':until', string.format('%d', milliseconds() + ms))
return 1
