-- Runs before every script, after the key names that endpoint_queues.py declares.
-- Times are milliseconds on Redis's clock. Callers pass delays, so their clocks do not matter.
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local HEAD_START = 500
local STATE_KEPT = 86400

-- An endpoint with no backlog joins a line ahead of those with one, unless they have waited long.
local function place_in_line(endpoint)
  return redis.call('HGET', STATE .. endpoint, 'backlog') == '1' and now or now - HEAD_START
end

-- Asks the relay to read the endpoint's deliveries from SQL within `delay`.
local function wake(endpoint, delay)
  local at = delay > 0 and now + delay or place_in_line(endpoint)
  local planned = redis.call('ZSCORE', DUE, endpoint)
  if not planned or tonumber(planned) > at then
    redis.call('ZADD', DUE, at, endpoint)
  end
end

-- Ends one worker's wait on this list.
local function ring(bell)
  if redis.call('EXISTS', bell) == 0 then redis.call('RPUSH', bell, 1) end
end

local function empty_queue(endpoint)
  for _, job in ipairs(redis.call('LRANGE', QUEUE .. endpoint, 0, -1)) do
    redis.call('DEL', JOB .. job)
  end
  redis.call('DEL', QUEUE .. endpoint)
  redis.call('ZREM', READY, endpoint)
  -- Its limits may have changed, so no offer is taken until the relay has read them again.
  redis.call('HSET', STATE .. endpoint, 'more', 1)
  redis.call('EXPIRE', STATE .. endpoint, STATE_KEPT)
end

local function slots_in_use(endpoint)
  redis.call('ZREMRANGEBYSCORE', SLOTS .. endpoint, '-inf', now)
  return redis.call('ZCARD', SLOTS .. endpoint)
end

-- Adds a window's deliveries to its endpoint's queue as RQ jobs. Returns whether there were any.
local function push(window, created_at)
  local endpoint = window.endpoint
  local queue, state = QUEUE .. endpoint, STATE .. endpoint
  local busy = slots_in_use(endpoint) > 0
  local jobs = {}
  for _, due in ipairs(window.due) do
    local delivery, size = due[1], due[2]
    -- One that holds a slot is claimed, though SQL may not show its lease yet.
    if not (busy and redis.call('ZSCORE', SLOTS .. endpoint, delivery)) then
      local job = JOB_ID .. delivery
      redis.call('HSET', JOB .. job, 'data', string.format(JOB_DATA, delivery), 'size', size,
        'origin', QUEUE_NAME .. endpoint, 'status', 'queued', 'created_at', created_at, 'enqueued_at', created_at)
      jobs[#jobs + 1] = job
    end
  end
  if #jobs == 0 then return false end
  redis.call('RPUSH', queue, unpack(jobs))
  redis.call('SADD', ALL_QUEUES, queue)
  local more = window.more and 1 or 0
  redis.call('HSET', state, 'version', window.version, 'interval', window.interval,
    'limit', window.concurrency, 'backlog', more, 'more', more)
  if window.probing then redis.call('HSET', state, 'earned', 1, 'cautious', 1) end
  redis.call('EXPIRE', state, STATE_KEPT)
  redis.call('ZADD', READY, 'NX', place_in_line(endpoint), endpoint)
  return true
end

-- Whole milliseconds until a sorted set's first entry, or -1 if it is empty.
local function first_in(key)
  local first = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return first[2] and math.max(0, math.ceil(first[2] - now)) or -1
end

local input = cjson.decode(ARGV[1])
