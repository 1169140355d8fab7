-- Runs before every script, after the key names that endpoint_queues.py declares.
-- Times are milliseconds on Redis's clock. Callers pass delays, so their clocks do not matter.
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local HEAD_START = 500
local STATE_KEPT = 86400
local LONG_QUEUE = 30

-- An endpoint's state expires, and may be gone.
local function customer_of(endpoint)
  return redis.call('HGET', STATE .. endpoint, 'customer') or endpoint
end

-- More is due in SQL, or emits have filled its queue faster than it empties.
local function has_backlog(endpoint)
  return redis.call('HGET', STATE .. endpoint, 'backlog') == '1' or redis.call('LLEN', QUEUE .. endpoint) > LONG_QUEUE
end

-- Its score in a sorted set. An endpoint with no backlog goes ahead of those with one, unless they have
-- waited long. That is for the row of `scripts/bench hanging` with backlogs.
local function priority_of(endpoint)
  return has_backlog(endpoint) and now or now - HEAD_START
end

-- Adds a member to a sorted set, or moves it forward but never back.
local function add_or_advance(key, member, at)
  local planned = redis.call('ZSCORE', key, member)
  if not planned or tonumber(planned) > at then redis.call('ZADD', key, at, member) end
end

-- Adds an endpoint to its customer's ready ones unless it is there, and the customer to the round-robin.
local function mark_ready(customer, endpoint, at)
  if redis.call('ZADD', READY .. customer, 'NX', at, endpoint) == 0 then
    at = math.max(now, redis.call('ZSCORE', READY .. customer, endpoint))
  end
  add_or_advance(CUSTOMERS, customer, at)
end

-- Asks the relay to read the endpoint's deliveries from SQL within `delay`.
local function wake(endpoint, delay)
  add_or_advance(DUE, endpoint, delay > 0 and now + delay or priority_of(endpoint))
end

-- Ends one worker's wait on this list. Polling alone would double the delay in `scripts/bench latency`.
local function send_wakeup(list)
  if redis.call('EXISTS', list) == 0 then redis.call('RPUSH', list, 1) end
end

local function empty_queue(endpoint)
  for _, job in ipairs(redis.call('LRANGE', QUEUE .. endpoint, 0, -1)) do
    redis.call('DEL', JOB .. job)
  end
  redis.call('DEL', QUEUE .. endpoint)
  redis.call('ZREM', READY .. customer_of(endpoint), endpoint)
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
  redis.call('HSET', state, 'customer', window.customer, 'version', window.version, 'interval', window.interval,
    'limit', window.concurrency, 'backlog', more, 'more', more)
  if window.probing then redis.call('HSET', state, 'earned', 1, 'cautious', 1) end
  redis.call('EXPIRE', state, STATE_KEPT)
  mark_ready(window.customer, endpoint, priority_of(endpoint))
  redis.call('ZADD', NEWEST, now, window.customer)
  return true
end

-- Whole milliseconds until a sorted set's first entry, or -1 if it is empty.
local function first_in(key)
  local first = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return first[2] and math.max(0, math.ceil(first[2] - now)) or -1
end

local input = cjson.decode(ARGV[1])
