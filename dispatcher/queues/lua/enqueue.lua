-- input: {created_at, windows}. A window is an endpoint's limits and the first of its due deliveries.
local LOOK_AGAIN = 50

for _, window in ipairs(input.windows) do
  local endpoint = window.endpoint
  if redis.call('EXISTS', QUEUE .. endpoint) == 1 then
    redis.call('HSET', STATE .. endpoint, 'more', 1) -- Another came first, perhaps with an older view.
  elseif not push(window, input.created_at) and window.more then
    wake(endpoint, LOOK_AGAIN)
  elseif is_idle(endpoint) then
    end_pause_for(endpoint)
  end
  if window.batch_in then wake(endpoint, window.batch_in) end
  if window.next_in then plan(endpoint, window.next_in) end
end
