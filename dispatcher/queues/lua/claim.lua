-- Gives back finished slots, then claims jobs round-robin within each endpoint's limits.
-- input: {releases, most, used, slots, lease}. `used` and `slots` describe the calling worker.
-- Returns {claims, wait for the next claim, wait for the relay}, or nil if Redis needs a rebuild.

local STARTING_CONCURRENCY = 4
local DEFAULT_CONCURRENCY = 20
local CAUTIOUS_GROWTH = 0.25
-- A claim this late keeps the rate's rhythm, so that small delays do not add up to a lower rate.
local RATE_SLACK = 20
local CROWDED_WAIT = 250
local BYTES_A_SLOT = 65536
local TURN_WITHOUT_BACKLOG = 10
local ANSWERED_LATELY = 500

-- An endpoint earns a slot with each success and loses half of them with each sign of overload.
local function adapt(endpoint, signal)
  local state = STATE .. endpoint
  local limit, earned, cautious = unpack(redis.call('HMGET', state, 'limit', 'earned', 'cautious'))
  if not limit then return end
  if signal == 'faster' then redis.call('HSET', state, 'succeeded_at', now) end
  limit = tonumber(limit)
  earned = tonumber(earned) or STARTING_CONCURRENCY
  if signal == 'slower' then
    redis.call('HSET', state, 'earned', math.max(1, math.min(earned, limit) / 2), 'cautious', 1)
  elseif earned < limit then
    earned = earned + (cautious == '1' and CAUTIOUS_GROWTH or 1)
    redis.call('HSET', state, 'earned', earned, 'cautious', earned < limit and cautious or 0)
  end
end

for _, release in ipairs(input.releases) do
  local endpoint = release.endpoint
  redis.call('ZREM', SLOTS .. endpoint, release.delivery)
  if release.signal then adapt(endpoint, release.signal) end
  if release.requeue then
    empty_queue(endpoint)
    wake(endpoint, 0)
  elseif (tonumber(redis.call('ZSCORE', READY, endpoint)) or 0) > now then
    redis.call('ZADD', READY, place_in_line(endpoint), endpoint)
  end
  if release.wake_in then wake(endpoint, release.wake_in) end
end

if redis.call('EXISTS', REBUILT) == 0 then return nil end

local claims, used = {}, input.used

-- The fuller the worker, the less one endpoint may have, so slots remain for the others.
local function share(is_keeping_up)
  local fullness = used / input.slots
  if fullness < 0.25 then return math.huge end
  if fullness < (is_keeping_up and 0.8 or 0.4) then return DEFAULT_CONCURRENCY end
  return fullness < 0.8 and STARTING_CONCURRENCY or 1
end

-- Takes the endpoint's next job if it may. Returns when to look again, or nil if its queue is empty.
local function claim_from(endpoint, has_backlog)
  local state = STATE .. endpoint
  local limit, earned, interval, last_at, succeeded_at = unpack(
    redis.call('HMGET', state, 'limit', 'earned', 'interval', 'last_at', 'succeeded_at'))
  local is_keeping_up = not has_backlog and now - (tonumber(succeeded_at) or 0) < ANSWERED_LATELY
  interval = tonumber(interval) or 0
  local next_at = (tonumber(last_at) or 0) + interval
  if interval > 0 and next_at > now then return next_at end

  local in_use = slots_in_use(endpoint)
  local allowed = math.min(tonumber(limit) or 1, math.floor(tonumber(earned) or STARTING_CONCURRENCY))
  if in_use >= allowed then
    -- A release comes sooner, unless the worker has died.
    return tonumber(redis.call('ZRANGE', SLOTS .. endpoint, 0, 0, 'WITHSCORES')[2])
  end
  if in_use >= share(is_keeping_up) then return now + CROWDED_WAIT end

  local job = redis.call('LPOP', QUEUE .. endpoint)
  local data, size = unpack(redis.call('HMGET', JOB .. (job or ''), 'data', 'size'))
  local is_empty = redis.call('EXISTS', QUEUE .. endpoint) == 0
  local has_more = not is_empty or redis.call('HGET', state, 'more') ~= '0'
  local delivery = data and string.sub(job, #JOB_ID + 1)
  if data then redis.call('DEL', JOB .. job) end
  -- An old snapshot can hold the job of one that is in flight, whose slot a second claim would release.
  if data and redis.call('ZADD', SLOTS .. endpoint, 'NX', now + input.lease, delivery) == 1 then
    local weight = 1 + math.floor((tonumber(size) or 0) / BYTES_A_SLOT)
    if interval > 0 then
      redis.call('HSET', state, 'last_at', now - next_at <= RATE_SLACK and next_at or now)
    end
    used = used + weight
    local is_unhurried = not has_more and in_use + 3 < math.min(allowed, share(is_keeping_up))
    claims[#claims + 1] = {endpoint, delivery, weight, data, is_unhurried}
  end
  if not is_empty then return now end
  if has_more then wake(endpoint, 0) end
  return nil
end

local function has_room() return #claims < input.most and used < input.slots end

while has_room() do
  local ready = redis.call('ZRANGEBYSCORE', READY, '-inf', now, 'LIMIT', 0, input.most)
  if #ready == 0 then break end
  for _, endpoint in ipairs(ready) do
    if not has_room() then break end
    local has_backlog, again_at = redis.call('HGET', STATE .. endpoint, 'backlog') == '1'
    for _ = 1, has_backlog and 1 or TURN_WITHOUT_BACKLOG do
      again_at = claim_from(endpoint, has_backlog)
      if again_at ~= now or not has_room() then break end
    end
    if again_at then
      redis.call('ZADD', READY, again_at, endpoint)
    else
      redis.call('ZREM', READY, endpoint)
    end
  end
end

local next_claim_in = first_in(READY)
if next_claim_in == 0 then ring(CLAIM_BELL) end -- Calls an idle worker to help.
return {cjson.encode(claims), next_claim_in, first_in(DUE)}
