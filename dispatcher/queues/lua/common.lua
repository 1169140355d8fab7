-- Runs before every script, after the key names that scripts.py declares.
-- Times are milliseconds on Redis's clock. Callers pass delays, so their clocks do not matter.
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local HEAD_START = 500
-- In seconds. An idle endpoint's state expires, so that Redis grows only with the endpoints in use.
local STATE_KEPT = 86400
-- More waiting jobs than this are a backlog, which must not get the priority that new work has.
local LONG_QUEUE = 30
-- Enough customers with a deferred job to claim that no worker runs dry.
local FULL_ROUND = 100

-- An endpoint's state expires, and may be gone.
local function customer_of(endpoint)
  return redis.call('HGET', STATE .. endpoint, 'customer') or endpoint
end

-- More is due in SQL, or emits have filled its queue faster than it empties. An ordered endpoint takes one
-- slot at most, so its backlog is in nobody's way.
local function has_backlog(endpoint)
  local backlog, ordered = unpack(redis.call('HMGET', STATE .. endpoint, 'backlog', 'ordered'))
  return ordered ~= '1' and (backlog == '1' or redis.call('LLEN', QUEUE .. endpoint) > LONG_QUEUE)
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

-- Its work merely came due, as a retry or a scheduled event does, and nothing fresh has joined it since.
local function is_deferred(endpoint)
  return redis.call('HEXISTS', STATE .. endpoint, 'deferred') == 1
end

-- Fresh and deferred work each have a round-robin of customers. A customer may be in both.
local function round_of(endpoint)
  return is_deferred(endpoint) and DEFERRED or CUSTOMERS
end

-- Adds an endpoint to its customer's ready ones unless it is there, and the customer to the round-robin.
local function mark_ready(customer, endpoint, at)
  if redis.call('ZADD', READY .. customer, 'NX', at, endpoint) == 0 then
    at = math.max(now, redis.call('ZSCORE', READY .. customer, endpoint))
  end
  add_or_advance(round_of(endpoint), customer, at)
end

local function note_fresh_work(endpoint)
  redis.call('HDEL', STATE .. endpoint, 'deferred')
end

local function is_due_in(key, endpoint)
  return (tonumber(redis.call('ZSCORE', key, endpoint)) or math.huge) <= now
end

-- Asks the relay to read the endpoint's deliveries from SQL within `delay`. `key` is FRESH or DUE.
local function ask_relay(key, endpoint, delay)
  if delay == 0 and redis.call('EXISTS', QUEUE .. endpoint) == 1 then
    redis.call('HSET', STATE .. endpoint, 'more', 1) -- The queue's last claim asks again.
    mark_ready(customer_of(endpoint), endpoint, now)
  else
    add_or_advance(key, endpoint, delay == 0 and key == FRESH and priority_of(endpoint) or now + delay)
  end
end

-- For work that comes due. It waits behind all that came due before it.
local function plan(endpoint, delay)
  ask_relay(DUE, endpoint, delay)
end

-- For work that is new or under way, which goes ahead of that unless it is deferred itself.
local function wake(endpoint, delay)
  ask_relay(is_deferred(endpoint) and DUE or FRESH, endpoint, delay)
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

-- Nothing of it is queued, in flight, or waiting for the relay as fresh work.
local function is_idle(endpoint)
  return redis.call('EXISTS', QUEUE .. endpoint) == 0 and slots_in_use(endpoint) == 0
    and not redis.call('ZSCORE', FRESH, endpoint)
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
    'limit', window.concurrency, 'ordered', window.ordered and 1 or 0, 'backlog', more, 'more', more)
  if window.probing then redis.call('HSET', state, 'earned', 1, 'cautious', 1) end
  redis.call('EXPIRE', state, STATE_KEPT)
  mark_ready(window.customer, endpoint, priority_of(endpoint))
  if not is_deferred(endpoint) then redis.call('ZADD', NEWEST, now, window.customer) end
  return true
end

-- Whole milliseconds until a sorted set's first entry, or -1 if it is empty.
local function first_in(key)
  local first = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return first[2] and math.max(0, math.ceil(first[2] - now)) or -1
end

-- What has merely come due stays in SQL while its round is full, so a wave of it never fills Redis.
-- Endpoints that hang or wait for their rate limit have no job to claim, and do not count.
-- A full round only spaces out the turns, so that a few long backlogs cannot shut out the rest.
local function due_turn_in()
  if redis.call('ZCOUNT', DEFERRED, '-inf', now) < FULL_ROUND then return 0 end
  return math.max(0, redis.call('PTTL', DUE_TURN))
end

-- An ordered or rate-limited endpoint gets one job from a claim, and that job waits for all the others of the
-- claim. So when its fresh work falls behind, deferred work pauses, and then runs for at least half as long.
local LONGEST_PAUSE = 200

-- The key outlasts the pause, and keeps the next from starting too soon. `elsewhere` is another shard's.
local function pause_left(elsewhere)
  return math.max(0, math.max(redis.call('PTTL', CATCHING_UP), elsewhere or 0) - LONGEST_PAUSE / 2)
end

local function pause_for(endpoint)
  -- Not for a whole window of backlog, or one customer's would slow all deferred work for as long as it lasts.
  if is_deferred(endpoint) or redis.call('HGET', STATE .. endpoint, 'backlog') == '1' then return end
  redis.call('SET', CATCHING_UP, endpoint, 'NX', 'PX', LONGEST_PAUSE * 3 / 2)
end

local function end_pause_for(endpoint)
  if redis.call('GET', CATCHING_UP) == endpoint and pause_left() > 0 then
    redis.call('PEXPIRE', CATCHING_UP, math.ceil((LONGEST_PAUSE - pause_left()) / 2))
  end
end

-- Of two waits, where -1 is never.
local function sooner(one, other)
  return math.min(one, other) < 0 and math.max(one, other) or math.min(one, other)
end

-- Whole milliseconds until the relay has something to take, or -1 if nothing is planned.
local function relay_in()
  local due = first_in(DUE)
  return sooner(first_in(FRESH), due < 0 and due or math.max(due, due_turn_in()))
end

local function unregister(worker)
  redis.call('SREM', ALL_WORKERS, worker)
  redis.call('SREM', OUR_WORKERS, worker)
  redis.call('DEL', worker)
end

local input = cjson.decode(ARGV[1])
