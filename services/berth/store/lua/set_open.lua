-- Open the epoch, or close it for good. It closes only if no bind can be on its way.
local holder, epoch, open = ARGV[1], ARGV[2], ARGV[3]
state_in(epoch, true)
require_leader('watcher', holder)
if open == '0' and redis.call('EXISTS', key('tickets')) == 1 then return 0 end
redis.call('HSET', meta, 'open', open)
return 1
