-- input: {created_at, windows}. A window is an endpoint's limits and the first of its due deliveries.
local STATE_KEPT = 86400
local UNSETTLED = 50

for _, window in ipairs(input.windows) do
  local endpoint = window.endpoint
  local queue, state = QUEUE .. endpoint, STATE .. endpoint
  if redis.call('EXISTS', queue) == 1 then
    redis.call('HSET', state, 'more', 1) -- Another relay came first, perhaps with an older view.
  else
    local busy = slots_in_use(endpoint) > 0
    local jobs = {}
    for _, due in ipairs(window.due) do
      local delivery, size = due[1], due[2]
      -- One that holds a slot is claimed, though SQL may not show its lease yet.
      if not (busy and redis.call('ZSCORE', SLOTS .. endpoint, delivery)) then
        local job = JOB_ID .. delivery
        redis.call('HSET', JOB .. job, 'data', string.format(JOB_DATA, delivery), 'size', size,
          'origin', QUEUE_NAME .. endpoint, 'status', 'queued',
          'created_at', input.created_at, 'enqueued_at', input.created_at)
        jobs[#jobs + 1] = job
      end
    end
    if #jobs > 0 then
      redis.call('RPUSH', queue, unpack(jobs))
      redis.call('SADD', ALL_QUEUES, queue)
      redis.call('HSET', state, 'version', window.version, 'interval', window.interval,
        'limit', window.concurrency, 'more', window.more and 1 or 0)
      if window.probing then
        redis.call('HSET', state, 'earned', 1, 'cautious', 1)
      end
      redis.call('EXPIRE', state, STATE_KEPT)
      redis.call('ZADD', READY, now, endpoint)
    elseif window.more then
      wake(endpoint, UNSETTLED)
    end
  end
  if window.next_in then
    wake(endpoint, window.next_in)
  end
end
