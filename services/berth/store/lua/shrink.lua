-- Redis is full: give up the older half of the log. Returns 0 if there is none left to give.
read_state()
if redis.call('LLEN', key('log_sizes')) <= 1 then return 0 end
local bytes = tonumber(redis.call('HGET', meta, 'log_bytes'))
trim_log(bytes, bytes / 2)
return 1
