-- Returns how many customers have queued jobs, and {name, is stalled} for each live worker that registered here.
local in_both = redis.call('ZINTERSTORE', PROBE, 2, CUSTOMERS, DEFERRED)
redis.call('DEL', PROBE)

local workers = {}
for _, key in ipairs(redis.call('SMEMBERS', OUR_WORKERS)) do
  local stalled = redis.call('HGET', key, 'stalled')
  if stalled then
    workers[#workers + 1] = {string.sub(key, #WORKER + 1), tonumber(stalled)}
  else
    unregister(key)
  end
end
return {redis.call('ZCARD', CUSTOMERS) + redis.call('ZCARD', DEFERRED) - in_both, workers}
