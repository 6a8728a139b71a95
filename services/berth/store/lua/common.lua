-- Comes before every script. A script that fails half way is not rolled back, so each checks everything, then writes.
--
--   meta           layout, mode, epoch, open, instance, position, fit (the last position that affected fit), log_bytes
--   log            a stream whose ids are consecutive positions
--   objects:KIND   key -> the change that put the object; pods are keyed by UID
--   pending        the UIDs of the pods that have no node, assumed or not
--   assumed        UID -> the change that assumed it;  tickets: UID -> "token version node" of that assumption
--   refusals       UID -> why it was not placed;       decisions: UID -> its last assumption, kept as the record
--   leaders, turn, members:ROLE, notes

local LAYOUT = 1
-- The log must last while a service loads its copy and builds on it, which takes longer the more pods there are.
local LOG_BYTES, LOG_BYTES_FOR_A_POD = 16 * 1024 * 1024, 512
local DEPARTURES, ARRIVALS = 2, 4

local meta = KEYS[1]
local function key(name) return string.sub(meta, 1, -5) .. name end
local function refuse(reason) error({ err = reason }) end

-- Where scripts may not call INFO, the caller asks for the run_id itself. Otherwise its last argument is empty.
local run_id = table.remove(ARGV)
local function instance()
  if run_id == '' then
    local info = redis.pcall('INFO', 'server')
    run_id = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or refuse('NOINFO in scripts')
  end
  return run_id
end

local function milliseconds()
  local now = redis.call('TIME')
  return now[1] * 1000 + math.floor(now[2] / 1000)
end

local function read_state()
  local values = redis.call('HMGET', meta, 'layout', 'epoch', 'open', 'instance', 'position', 'fit')
  if (tonumber(values[1]) or 0) > LAYOUT then refuse('NEWER ' .. values[1]) end
  return {
    epoch = values[2] or '',
    open = values[3] == '1',
    current = values[4] == instance(), -- false after a restart or a failover: writes may have been lost
    position = tonumber(values[5]) or 0,
    fit = tonumber(values[6]) or 0,
  }
end

local function state_in(epoch, may_be_closed)
  local state = read_state()
  if state.epoch ~= epoch or not state.current or not (state.open or may_be_closed) then refuse('OVER the epoch has ended') end
  return state
end

local function require_leader(role, holder)
  if role ~= '' and redis.call('HGET', key('leaders'), role) ~= holder then refuse('OVER another ' .. role .. ' leads') end
end

local function others_turn(holder)
  local turn = redis.call('GET', key('turn'))
  return turn and turn ~= holder
end

local entry = { parts = {}, length = 0, wake = 0 }

-- `changes` is one change, or `count` of them one after another.
local function log(changes, wake, count)
  entry.parts[#entry.parts + 1] = changes
  entry.length = entry.length + (count or 1)
  entry.wake = bit.bor(entry.wake, wake)
end

-- Drop the oldest entries. The newest stays, so that a reader can tell what it has missed.
local function trim_log(bytes, most)
  local kept = redis.call('LLEN', key('log_sizes'))
  while bytes > most and kept > 1 do
    kept, bytes = kept - 1, bytes - redis.call('LPOP', key('log_sizes'))
  end
  redis.call('HSET', meta, 'log_bytes', bytes)
  redis.call('XTRIM', key('log'), 'MAXLEN', kept)
end

-- The changes are MessagePack already, so an array of them is a header and the changes one after another.
local function append(state)
  if entry.length == 0 or not state.open then return end
  local body = '\221' .. struct.pack('>I4', entry.length) .. table.concat(entry.parts)
  state.position = state.position + 1
  redis.call('XADD', key('log'), string.format('%d-0', state.position), 'epoch', state.epoch, 'wake', entry.wake, 'changes', body)
  redis.call('HSET', meta, 'position', state.position, 'fit', entry.wake ~= 0 and state.position or state.fit)
  local size = #body + 256
  redis.call('RPUSH', key('log_sizes'), size)
  local bytes = redis.call('HINCRBY', meta, 'log_bytes', size)
  if bytes <= LOG_BYTES then return end
  local most = math.max(LOG_BYTES, LOG_BYTES_FOR_A_POD * redis.call('HLEN', key('objects:Pod')))
  if bytes > most then trim_log(bytes, most) end
end

local function end_reservation(name)
  if redis.call('HDEL', key('objects:Reservation'), name) == 1 then
    log(cmsgpack.pack({ 'gone', 'Reservation', name }), DEPARTURES)
  end
end

-- Writes come in chunks of one verb, since a command for a whole chunk costs little more than a command for one pod.
-- From `at` on, each is two arguments: a `_Chunk` of writes.py, and its changes joined.
local function read_chunks(at)
  local chunks = {}
  for i = at, #ARGV, 2 do
    local chunk, from = cmsgpack.unpack(ARGV[i]), 1
    chunk.joined, chunk.changes = ARGV[i + 1], {}
    for j, size in ipairs(chunk.sizes) do
      chunk.changes[j], from = string.sub(chunk.joined, from, from + size - 1), from + size
    end
    chunks[#chunks + 1] = chunk
  end
  return chunks
end

local function set_all(table_name, names, values)
  local rows = {}
  for i = 1, #names do rows[2 * i - 1], rows[2 * i] = names[i], values[i] end
  if #rows > 0 then redis.call('HSET', key(table_name), unpack(rows)) end
end

local function delete_all(table_name, names)
  if #names > 0 then redis.call('HDEL', key(table_name), unpack(names)) end
end

-- The UIDs and the changes of those of the chunk's pods that are pending, and not assumed.
local function still_waiting(chunk)
  local pending = redis.call('SMISMEMBER', key('pending'), unpack(chunk.names))
  local tickets = redis.call('HMGET', key('tickets'), unpack(chunk.names))
  local uids, changes = {}, {}
  for i = 1, #pending do
    if pending[i] == 1 and not tickets[i] then uids[#uids + 1], changes[#changes + 1] = chunk.names[i], chunk.changes[i] end
  end
  return uids, changes
end

local function reserve_all(names, changes)
  for i, name in ipairs(names) do
    local moved = redis.call('HSET', key('objects:Reservation'), name, changes[i]) == 0
    log(changes[i], moved and ARRIVALS + DEPARTURES or ARRIVALS)
  end
end
