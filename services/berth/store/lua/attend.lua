-- Say that a replica is alive for some time, and list those of its role that are.
local members, now = key('members:' .. ARGV[1]), milliseconds()
redis.call('ZADD', members, string.format('%d', now + ARGV[3]), ARGV[2])
redis.call('ZREMRANGEBYSCORE', members, '-inf', string.format('%d', now))
return redis.call('ZRANGE', members, 0, -1)
