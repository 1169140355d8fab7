-- input: a list of deleted endpoints.
for _, endpoint in ipairs(input) do
  empty_queue(endpoint)
  redis.call('ZREM', DUE, endpoint)
  redis.call('ZREM', FRESH, endpoint)
  redis.call('SREM', ALL_QUEUES, QUEUE .. endpoint)
  redis.call('DEL', STATE .. endpoint, SLOTS .. endpoint)
end
