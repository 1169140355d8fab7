-- input: how many endpoints to look at. Returns those to fill from SQL, and the wait for the next.
local taken = {}
for _, endpoint in ipairs(redis.call('ZRANGEBYSCORE', DUE, '-inf', now, 'LIMIT', 0, input)) do
  redis.call('ZREM', DUE, endpoint)
  if redis.call('EXISTS', QUEUE .. endpoint) == 0 then
    taken[#taken + 1] = endpoint
  else
    -- Only an empty queue is filled, so a backlog is read once. The last claim wakes it again.
    redis.call('HSET', STATE .. endpoint, 'more', 1)
  end
end
return {taken, first_in(DUE)}
