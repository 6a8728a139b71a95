-- Replace a note if it still is what the caller read.
local role, holder, name, expected, text = unpack(ARGV)
require_leader(role, holder)
if (redis.call('HGET', key('notes'), name) or '') ~= expected then return 0 end
redis.call('HSET', key('notes'), name, text)
return 1
