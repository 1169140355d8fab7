-- Runs before every script, after the key names that queues.py declares.
-- Times are milliseconds on Redis's clock. Callers pass delays, so their clocks do not matter.
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000

-- Asks the relay to read the endpoint's deliveries from SQL within `delay`.
local function wake(endpoint, delay)
  local planned = redis.call('ZSCORE', DUE, endpoint)
  if not planned or tonumber(planned) > now + delay then
    redis.call('ZADD', DUE, now + delay, endpoint)
  end
end

local function empty_queue(endpoint)
  for _, job in ipairs(redis.call('LRANGE', QUEUE .. endpoint, 0, -1)) do
    redis.call('DEL', JOB .. job)
  end
  redis.call('DEL', QUEUE .. endpoint)
  redis.call('ZREM', READY, endpoint)
end

local function slots_in_use(endpoint)
  redis.call('ZREMRANGEBYSCORE', SLOTS .. endpoint, '-inf', now)
  return redis.call('ZCARD', SLOTS .. endpoint)
end

-- Whole milliseconds until a sorted set's first entry, or -1 if it is empty.
local function first_in(key)
  local first = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return first[2] and math.max(0, math.ceil(first[2] - now)) or -1
end

local input = cjson.decode(ARGV[1])
