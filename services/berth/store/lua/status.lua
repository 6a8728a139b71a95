-- The epoch, whether it is open and can be trusted, and the log's position.
local state = read_state()
return { state.epoch, (state.open and state.current) and 1 or 0, state.position }
