-- input: a list of {endpoint, delay, requeue, version}; the last two are optional.
for _, each in ipairs(input) do
  local endpoint = each.endpoint
  if each.requeue then
    empty_queue(endpoint)
  elseif redis.call('EXISTS', QUEUE .. endpoint) == 1 then
    local outdated = each.version and each.version ~= tonumber(redis.call('HGET', STATE .. endpoint, 'version'))
    if outdated then
      empty_queue(endpoint)
    else
      mark_ready(customer_of(endpoint), endpoint, now)
    end
  end
  wake(endpoint, each.delay)
end
send_wakeup(RELAY_WAKEUP)
