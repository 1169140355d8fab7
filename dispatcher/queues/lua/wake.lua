-- input: a list of {endpoint, delay, requeue, version, fresh, unless_busy}; the last four are optional.
-- Returns how many of them Redis knew nothing of.
local unknown = 0
for _, each in ipairs(input) do
  local endpoint = each.endpoint
  if not redis.call('ZSCORE', DUE, endpoint) and is_idle(endpoint) then unknown = unknown + 1 end
  local is_outdated = each.version and redis.call('EXISTS', QUEUE .. endpoint) == 1
    and each.version ~= tonumber(redis.call('HGET', STATE .. endpoint, 'version'))
  if each.requeue or is_outdated then empty_queue(endpoint) end
  if is_outdated or not each.unless_busy or is_idle(endpoint) then
    if each.fresh then
      note_fresh_work(endpoint)
      wake(endpoint, each.delay)
    else
      plan(endpoint, each.delay)
    end
  end
end
send_wakeup(RELAY_WAKEUP)
return unknown
