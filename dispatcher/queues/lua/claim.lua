-- Gives back finished slots, then claims jobs, round-robin over customers and over each one's endpoints.
-- input: {releases, most, lease, held, deferred, slots, others}. The last four describe the calling worker.
-- Returns {claims, wait for the next claim, wait for the relay, demand}, or nil if the shard needs a rebuild.
-- `others` and `demand` are `OtherShards` and `Demand` in endpoint_queues.py.

-- Low, so that an endpoint which is dead from the start holds few slots. `adapt` raises it.
local STARTING_CONCURRENCY = 4
-- The default of an endpoint's `max_concurrency`.
local DEFAULT_CONCURRENCY = 20
-- An endpoint that was overloaded regains one slot for four successes, or it would soon be overloaded again.
local GROWTH_AFTER_OVERLOAD = 0.25
-- A claim this late keeps the rate's rhythm, so that small delays do not add up to a lower rate.
local RATE_SLACK = 20
local BLOCKED_WAIT = 250
-- A request holds its payload in memory, so it takes one more slot for each this many bytes.
local BYTES_A_SLOT = 65536
local MOST_SLOTS_A_JOB = 1 + math.floor(MAX_EVENT_BYTES / BYTES_A_SLOT)
-- That stops one customer at a third, which is short of where `share` cuts the default concurrency.
local CUSTOMER_SHARE_OF_FREE = 1 / 2
local BLOCKED_TRIES = 20
-- A worker that fills up is opening connections to endpoints that hang, and other jobs wait out each such
-- claim. So its claims get smaller, and a backlog's job counts twice, for `scripts/bench hanging`.
-- Half of such a claim must still reach all of RANKS_OF_NEWEST.
local FILLING_FROM, MOST_WHEN_FILLING = 0.15, 10
-- The slots past this go only to small payloads, one for each endpoint, so that many endpoints get one.
local NEARLY_FULL = 0.8
-- Retries after a wide outage may all hang, and fresh work needs slots meanwhile.
local MOST_FOR_DEFERRED = 0.7
-- An endpoint with no backlog and a success this recent is not hanging, so its share is cut later.
local RECENT_SUCCESS = 500
local LARGE_PAYLOAD = 4 * BYTES_A_SLOT
-- The three newest, and the oldest, whom a stream of newer ones would otherwise bury.
local RANKS_OF_NEWEST = {-1, -2, -3, 0}
-- An endpoint that takes longer for each delivery would gain little from a pause of deferred work.
local QUICK = 100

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
    earned = earned + (cautious == '1' and GROWTH_AFTER_OVERLOAD or 1)
    redis.call('HSET', state, 'earned', earned, 'cautious', earned < limit and cautious or 0)
  end
end

local function has_more(endpoint)
  return redis.call('EXISTS', QUEUE .. endpoint) == 1 or redis.call('HGET', STATE .. endpoint, 'more') ~= '0'
end

for _, release in ipairs(input.releases) do
  local endpoint = release.endpoint
  local customer = customer_of(endpoint)
  redis.call('ZREM', SLOTS .. endpoint, release.delivery)
  if release.signal then adapt(endpoint, release.signal) end
  if redis.call('HGET', STATE .. endpoint, 'ordered') == '1' then
    if release.signal ~= 'faster' then
      empty_queue(endpoint) -- The rest of its queue may follow only a success.
    elseif (release.took or QUICK) < QUICK and (has_more(endpoint) or is_due_in(FRESH, endpoint)) then
      -- A pause cannot help one that waits for its own rate limit.
      if (tonumber(redis.call('HGET', STATE .. endpoint, 'interval')) or 0) == 0 then pause_for(endpoint) end
    end
  end
  if release.requeue then
    empty_queue(endpoint)
    wake(endpoint, 0)
  elseif (tonumber(redis.call('ZSCORE', READY .. customer, endpoint)) or 0) > now then
    local at = priority_of(endpoint)
    redis.call('ZADD', READY .. customer, at, endpoint)
    add_or_advance(round_of(endpoint), customer, at)
    if not is_deferred(endpoint) then redis.call('ZADD', NEWEST, 'NX', now - HEAD_START, customer) end
  end
  if release.wake_in then wake(endpoint, release.wake_in) end
  if release.retry_in then plan(endpoint, release.retry_in) end
end

if redis.call('EXISTS', REBUILT) == 0 then return nil end

local claims, held, used, claimed = {}, input.held, 0, 0
local deferred_slots, deferred_used = input.slots * MOST_FOR_DEFERRED, input.deferred
local others, is_large_job_waiting = input.others, false
for _, slots in pairs(held) do used = used + slots end

local function is_filling() return used > input.slots * FILLING_FROM end
local most = is_filling() and math.min(input.most, MOST_WHEN_FILLING) or input.most

-- The fuller the worker, the less one endpoint may have, so slots remain for the others.
-- With 2,000 slots, and endpoints of different customers that hang at the default concurrency, every other
-- endpoint can still have 20 requests beside 39 of them, 4 beside 239, and 1 beside 639. The last two are lower
-- if more than 800 requests start within RECENT_SUCCESS, before the hang shows.
local function share(is_keeping_up)
  local fullness = used / input.slots
  if fullness < 0.25 then return math.huge end
  if fullness < (is_keeping_up and NEARLY_FULL or 0.4) then return DEFAULT_CONCURRENCY end
  return fullness < NEARLY_FULL and STARTING_CONCURRENCY or 1
end

-- However many endpoints a customer has, they leave more slots free than they hold. The last slots go
-- only to small payloads, and a customer's hanging endpoints do not shut out their others.
-- Slots are kept free for a large payload that waits, or smaller ones would always take them first.
local function may_hold(customer, weight, is_within_minimum, slots, taken)
  local room = slots * NEARLY_FULL - taken
  if weight > 1 and room < MOST_SLOTS_A_JOB then
    is_large_job_waiting = true
    return false
  end
  if weight == 1 and is_within_minimum and room >= 1 then return true end
  local is_room_kept = is_large_job_waiting or others.is_large_job_waiting
  if is_room_kept and not is_within_minimum and room <= MOST_SLOTS_A_JOB then return false end
  return (held[customer] or 0) < (slots - taken) * CUSTOMER_SHARE_OF_FREE
end

local function next_job(endpoint)
  local id = redis.call('LINDEX', QUEUE .. endpoint, 0)
  local data, size = unpack(redis.call('HMGET', JOB .. (id or ''), 'data', 'size'))
  return {id = id, data = data, size = tonumber(size) or 0}
end

-- Takes the endpoint's next job if it may. Returns when to look again, or nil if its queue is empty;
-- and whether it waits for slots that other endpoints hold.
local function claim_from(customer, endpoint)
  local state = STATE .. endpoint
  local limit, earned, interval, last_at, succeeded_at = unpack(
    redis.call('HMGET', state, 'limit', 'earned', 'interval', 'last_at', 'succeeded_at'))
  local is_keeping_up = not has_backlog(endpoint) and now - (tonumber(succeeded_at) or 0) < RECENT_SUCCESS
  interval = tonumber(interval) or 0
  local next_at = (tonumber(last_at) or 0) + interval
  if interval > 0 and next_at > now then return next_at end

  local in_use = slots_in_use(endpoint)
  local allowed = math.min(tonumber(limit) or 1, math.floor(tonumber(earned) or STARTING_CONCURRENCY))
  if in_use >= allowed then
    -- A release comes sooner, unless the worker has died.
    return tonumber(redis.call('ZRANGE', SLOTS .. endpoint, 0, 0, 'WITHSCORES')[2])
  end
  local job = next_job(endpoint)
  local weight = 1 + math.floor(job.size / BYTES_A_SLOT)
  local is_within_minimum = in_use < (is_keeping_up and STARTING_CONCURRENCY or 1)
  if in_use * weight >= share(is_keeping_up) then return now + BLOCKED_WAIT end
  local deferred = is_deferred(endpoint)
  -- Customers share the slots of deferred work by the same rule as those of the whole worker.
  if not may_hold(customer, weight, is_within_minimum, input.slots, used)
    or deferred and not may_hold(customer, weight, is_within_minimum, deferred_slots, deferred_used) then
    return now + BLOCKED_WAIT, true
  end

  redis.call('LPOP', QUEUE .. endpoint)
  local is_empty = redis.call('EXISTS', QUEUE .. endpoint) == 0
  local is_last = not has_more(endpoint)
  local delivery = job.data and string.sub(job.id, #JOB_ID + 1)
  if delivery then redis.call('DEL', JOB .. job.id) end
  -- An old snapshot can hold the job of one that is in flight, whose slot a second claim would release.
  if delivery and redis.call('ZADD', SLOTS .. endpoint, 'NX', now + input.lease, delivery) == 1 then
    if interval > 0 then
      redis.call('HSET', state, 'last_at', now - next_at <= RATE_SLACK and next_at or now)
      if not is_last and interval < QUICK and now - next_at > RATE_SLACK then pause_for(endpoint) end
    end
    claimed = claimed + (is_filling() and has_backlog(endpoint) and 2 * weight or weight)
    used, held[customer] = used + weight, (held[customer] or 0) + weight
    if deferred then deferred_used = deferred_used + weight end
    local may_wait = is_last and not deferred and in_use + 3 < math.min(allowed, share(is_keeping_up))
    claims[#claims + 1] = {customer, endpoint, delivery, weight, may_wait, deferred}
  end
  if not is_empty then return now end
  if is_last then end_pause_for(endpoint) else wake(endpoint, 0) end
  return nil
end

-- Returns whether it has to wait for free slots.
local function try(customer, endpoint)
  local again_at, is_blocked = claim_from(customer, endpoint)
  if again_at then
    redis.call('ZADD', READY .. customer, again_at, endpoint)
  else
    redis.call('ZREM', READY .. customer, endpoint)
  end
  if is_blocked then
    redis.call('ZADD', BLOCKED, 'NX', now, customer)
    redis.call('ZADD', BLOCKED_OF .. customer, 'NX', now, endpoint)
  end
  return is_blocked
end

-- By weight, since the next claim waits until these are loaded.
local function has_room() return claimed < most and used < input.slots end

local function first_of(customer)
  local first = redis.call('ZRANGE', READY .. customer, 0, 0, 'WITHSCORES')
  return first[1], tonumber(first[2])
end

-- Each customer is served a little later than the last, or ties would always go to the same names.
local TIE_BREAK = 0.001

-- Claims one job, from the first of the customer's endpoints that may have one.
-- Returns when they may have another, or nil if they have none.
local function serve_once(customer)
  now = now + TIE_BREAK
  local before, endpoint, at = claimed, first_of(customer)
  while endpoint and at <= now and claimed == before do
    try(customer, endpoint)
    endpoint, at = first_of(customer)
  end
  if endpoint then return math.max(at, now) end
  redis.call('ZREM', CUSTOMERS, customer)
  redis.call('ZREM', DEFERRED, customer)
  redis.call('ZREM', NEWEST, customer)
end

-- The first endpoint's queue stands for each of the customer's, so that having many hides no backlog.
local function is_behind(customer, endpoint)
  local due = redis.call('ZCOUNT', READY .. customer, '-inf', now)
  return has_backlog(endpoint) or due > 1 and due * redis.call('LLEN', QUEUE .. endpoint) > LONG_QUEUE
end

-- Drops those whose next job has to wait, is large, or belongs to a backlog.
local function among_newest(rank)
  local customer = redis.call('ZRANGE', NEWEST, rank, rank)[1]
  if not customer then return nil end
  local endpoint, at = first_of(customer)
  if endpoint and at <= now and not is_behind(customer, endpoint) and next_job(endpoint).size < LARGE_PAYLOAD then
    return customer
  end
  redis.call('ZREM', NEWEST, customer)
  return among_newest(rank)
end

-- The customers who may have a job now, and how long ago the newest job was queued. Only a shard that has
-- others to be compared with needs these.
local demand = {}
if TAG ~= '' then
  local newest_at = redis.call('ZRANGE', NEWEST, -1, -1, 'WITHSCORES')[2]
  demand = {redis.call('ZCOUNT', CUSTOMERS, '-inf', now), redis.call('ZCOUNT', DEFERRED, '-inf', now),
    newest_at and math.max(now - newest_at, 0) or -1}
end

-- The first job goes to whoever has waited longest for free slots, or those who free them would keep them.
for _, customer in ipairs(redis.call('ZRANGE', BLOCKED, 0, BLOCKED_TRIES - 1)) do
  if claimed > 0 or not has_room() then break end
  local waiting = BLOCKED_OF .. customer
  local endpoint = redis.call('ZRANGE', waiting, 0, 0)[1] or ''
  if not (redis.call('ZSCORE', READY .. customer, endpoint) and try(customer, endpoint)) then
    redis.call('ZREM', waiting, endpoint)
    redis.call('ZREM', BLOCKED, customer)
    if redis.call('EXISTS', waiting) == 1 then redis.call('ZADD', BLOCKED, now, customer) end
    add_or_advance(round_of(endpoint), customer, now)
  end
end
claimed = 0 -- That job does not count against the rest of the claim.

-- Half of the claim goes to the customers with the newest work. With the round-robin alone, a healthy endpoint
-- waits five times as long in the rows of `scripts/bench fairness` in which 200 endpoints hang.
-- The shards of a cluster take from the same half. Each may have an equal part, and what the others leave.
local half = math.floor(math.min(most, input.slots - used) / 2)
local newest_elsewhere = math.min(others.newest, half - math.ceil(half / (1 + others.with_newest)))
half = half - newest_elsewhere
while claimed < half and redis.call('EXISTS', NEWEST) == 1 do
  for _, rank in ipairs(RANKS_OF_NEWEST) do
    local customer = claimed < half and among_newest(rank)
    if customer then serve_once(customer) end
  end
end
claimed = math.min(claimed, half) -- A large payload takes nothing from the other half.
local newest = claimed
most = newest + math.floor((most - newest - newest_elsewhere) * (1 - others.share) + others.rounding)

local function has_slots_for_deferred() return deferred_used < deferred_slots end

local function go_round(round, up_to)
  local function goes_on() return has_room() and claimed < up_to and (round ~= DEFERRED or has_slots_for_deferred()) end
  while goes_on() do
    local customers = redis.call('ZRANGEBYSCORE', round, '-inf', now, 'LIMIT', 0, most)
    if #customers == 0 then break end
    for _, customer in ipairs(customers) do
      if not goes_on() then break end
      local place = serve_once(customer)
      if place then redis.call('ZADD', round, place, customer) end
    end
  end
end

local function first_at(round)
  return tonumber(redis.call('ZRANGE', round, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- Fresh work has half of what is left, and deferred work the other half. Each takes what the other leaves.
-- An odd slot goes to the one that has waited longer.
local left = math.min(most - claimed, input.slots - used)
local round_up = first_at(CUSTOMERS) <= first_at(DEFERRED)
go_round(CUSTOMERS, claimed + (round_up and math.ceil or math.floor)(left / 2))
if pause_left(others.catching_up) == 0 then go_round(DEFERRED, most) end
go_round(CUSTOMERS, most)

local deferred_in = has_slots_for_deferred() and first_in(DEFERRED) or -1
local next_claim_in = sooner(first_in(CUSTOMERS), deferred_in < 0 and -1 or math.max(deferred_in, pause_left(others.catching_up)))
if next_claim_in == 0 then send_wakeup(CLAIM_WAKEUP) end -- Calls an idle worker to help.
if TAG ~= '' then
  demand = {demand[1], demand[2], demand[3], newest, redis.call('EXISTS', BLOCKED),
    is_large_job_waiting and 1 or 0, redis.call('PTTL', CATCHING_UP)}
end
return {cjson.encode(claims), next_claim_in, relay_in(), demand}
