-- A store serves one kind of berth for good. Another kind would take its objects for stale, and delete them.
read_state()
redis.call('HSETNX', meta, 'mode', ARGV[1])
return redis.call('HGET', meta, 'mode')
