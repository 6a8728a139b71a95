-- Comes before each of berth's scripts, and gives it the simulated time and run_id, which are two more arguments.
-- A key's expiry is set in simulated time, which is far in the future, and a key that is past it is not seen.
local simulated_run_id = table.remove(ARGV)
local simulated_ms = tonumber(table.remove(ARGV))
local real_call = redis.call

local function simulated_call(command, name, ...)
  if command == 'TIME' then return { math.floor(simulated_ms / 1000), simulated_ms % 1000 * 1000 } end
  if command == 'INFO' and name == 'server' then return 'run_id:' .. simulated_run_id end
  if command == 'SET' and select(2, ...) == 'PX' then
    local value, _, ms = ...
    return real_call('SET', name, value, 'PXAT', string.format('%d', simulated_ms + ms))
  end
  if command == 'GET' then
    local expires = real_call('PEXPIRETIME', name)
    if expires > 0 and expires <= simulated_ms then return false end
  end
  if string.find(command, 'EXPIRE') or string.find(command, 'TTL') then error(command .. ' is not simulated') end
  return real_call(command, name, ...)
end

local redis = setmetatable({ call = simulated_call, pcall = simulated_call }, { __index = redis })
