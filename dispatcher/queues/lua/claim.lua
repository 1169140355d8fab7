-- Gives back finished slots, then claims jobs: customers take turns, and so do each one's endpoints.
-- input: {releases, most, held, slots, lease}. `held` and `slots` describe the calling worker.
-- Returns {claims, wait for the next claim, wait for the relay}, or nil if Redis needs a rebuild.

local STARTING_CONCURRENCY = 4
local DEFAULT_CONCURRENCY = 20
local CAUTIOUS_GROWTH = 0.25
-- A claim this late keeps the rate's rhythm, so that small delays do not add up to a lower rate.
local RATE_SLACK = 20
local CROWDED_WAIT = 250
local BYTES_A_SLOT = 65536
local CUSTOMER_SHARE_OF_FREE = 2 / 3
local NEARLY_FULL = 0.8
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
  local customer = customer_of(endpoint)
  redis.call('ZREM', SLOTS .. endpoint, release.delivery)
  if release.signal then adapt(endpoint, release.signal) end
  if release.requeue then
    empty_queue(endpoint)
    wake(endpoint, 0)
  elseif (tonumber(redis.call('ZSCORE', READY .. customer, endpoint)) or 0) > now then
    local at = place_in_line(endpoint)
    redis.call('ZADD', READY .. customer, at, endpoint)
    plan(CUSTOMERS, customer, at)
  end
  if release.wake_in then wake(endpoint, release.wake_in) end
end

if redis.call('EXISTS', REBUILT) == 0 then return nil end

local claims, held, used, claimed = {}, input.held, 0, 0
for _, slots in pairs(held) do used = used + slots end

-- The fuller the worker, the less one endpoint may have, so slots remain for the others.
local function share(is_keeping_up)
  local fullness = used / input.slots
  if fullness < 0.25 then return math.huge end
  if fullness < (is_keeping_up and NEARLY_FULL or 0.4) then return DEFAULT_CONCURRENCY end
  return fullness < NEARLY_FULL and STARTING_CONCURRENCY or 1
end

-- However many endpoints a customer has, they leave more slots free than they hold. The last slots go
-- only to small payloads, and a customer's hanging endpoints do not shut out their others.
local function may_hold(customer, weight, is_modest)
  local is_nearly_full = used + weight > input.slots * NEARLY_FULL
  if weight > 1 and is_nearly_full then return false end
  if weight == 1 and is_modest and not is_nearly_full then return true end
  return (held[customer] or 0) < (input.slots - used) * CUSTOMER_SHARE_OF_FREE
end

-- Takes the endpoint's next job if it may. Returns when to look again, or nil if its queue is empty.
local function claim_from(customer, endpoint, is_behind)
  local state = STATE .. endpoint
  local limit, earned, interval, last_at, succeeded_at = unpack(
    redis.call('HMGET', state, 'limit', 'earned', 'interval', 'last_at', 'succeeded_at'))
  local is_keeping_up = not is_behind and now - (tonumber(succeeded_at) or 0) < ANSWERED_LATELY
  interval = tonumber(interval) or 0
  local next_at = (tonumber(last_at) or 0) + interval
  if interval > 0 and next_at > now then return next_at end

  local in_use = slots_in_use(endpoint)
  local allowed = math.min(tonumber(limit) or 1, math.floor(tonumber(earned) or STARTING_CONCURRENCY))
  if in_use >= allowed then
    -- A release comes sooner, unless the worker has died.
    return tonumber(redis.call('ZRANGE', SLOTS .. endpoint, 0, 0, 'WITHSCORES')[2])
  end
  local job = redis.call('LINDEX', QUEUE .. endpoint, 0)
  local data, size = unpack(redis.call('HMGET', JOB .. (job or ''), 'data', 'size'))
  local weight = 1 + math.floor((tonumber(size) or 0) / BYTES_A_SLOT)
  local is_modest = in_use < (is_keeping_up and STARTING_CONCURRENCY or 1)
  if in_use * weight >= share(is_keeping_up) or not may_hold(customer, weight, is_modest) then
    return now + CROWDED_WAIT
  end

  redis.call('LPOP', QUEUE .. endpoint)
  local is_empty = redis.call('EXISTS', QUEUE .. endpoint) == 0
  local has_more = not is_empty or redis.call('HGET', state, 'more') ~= '0'
  local delivery = data and string.sub(job, #JOB_ID + 1)
  if data then redis.call('DEL', JOB .. job) end
  -- An old snapshot can hold the job of one that is in flight, whose slot a second claim would release.
  if data and redis.call('ZADD', SLOTS .. endpoint, 'NX', now + input.lease, delivery) == 1 then
    if interval > 0 then
      redis.call('HSET', state, 'last_at', now - next_at <= RATE_SLACK and next_at or now)
    end
    used, claimed, held[customer] = used + weight, claimed + weight, (held[customer] or 0) + weight
    local is_unhurried = not has_more and in_use + 3 < math.min(allowed, share(is_keeping_up))
    claims[#claims + 1] = {customer, endpoint, delivery, weight, data, is_unhurried}
  end
  if not is_empty then return now end
  if has_more then wake(endpoint, 0) end
  return nil
end

-- By weight, since the next claim waits until these are loaded.
local function has_room() return claimed < input.most and used < input.slots end

local function first_of(customer)
  local first = redis.call('ZRANGE', READY .. customer, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2])
end

local function give_turn(customer, endpoint)
  local is_behind, again_at = has_backlog(endpoint)
  for _ = 1, is_behind and 1 or TURN_WITHOUT_BACKLOG do
    again_at = claim_from(customer, endpoint, is_behind)
    if again_at ~= now or not has_room() then break end
  end
  if again_at then
    redis.call('ZADD', READY .. customer, again_at, endpoint)
  else
    redis.call('ZREM', READY .. customer, endpoint)
  end
end

-- Each turn ends a little later than the last, or ties would always go to the same names.
local TURN = 0.001

while has_room() do
  local customers = redis.call('ZRANGEBYSCORE', CUSTOMERS, '-inf', now, 'LIMIT', 0, input.most)
  if #customers == 0 then break end
  for _, customer in ipairs(customers) do
    if not has_room() then break end
    now = now + TURN
    local endpoint, at = first_of(customer)
    if endpoint and at <= now then
      give_turn(customer, endpoint)
      endpoint, at = first_of(customer)
    end
    if endpoint then
      redis.call('ZADD', CUSTOMERS, at >= now and at or place_in_line(endpoint), customer)
    else
      redis.call('ZREM', CUSTOMERS, customer)
    end
  end
end

local next_claim_in = first_in(CUSTOMERS)
if next_claim_in == 0 then ring(CLAIM_BELL) end -- Calls an idle worker to help.
return {cjson.encode(claims), next_claim_in, first_in(DUE)}
