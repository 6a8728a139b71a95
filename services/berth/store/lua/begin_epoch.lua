-- Begin an epoch, closed. The further arguments name the keys to forget.
local holder, epoch = ARGV[1], ARGV[2]
read_state()
require_leader('watcher', holder)
for i = 3, #ARGV do redis.call('UNLINK', key(ARGV[i])) end
redis.call('UNLINK', key('log'), key('log_sizes'), key('turn'), key('assumed'), key('tickets'))
redis.call('HSET', meta, 'layout', LAYOUT, 'epoch', epoch, 'open', 0, 'instance', instance())
redis.call('HSET', meta, 'position', 0, 'fit', 0, 'log_bytes', 0)
return 1
