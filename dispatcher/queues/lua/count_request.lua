-- input: {customer, interval, burst}. Returns 0 if the request is within the rate, or else the wait until one is.
-- The key holds when the requests so far would have ended, had they come `interval` apart.
local key = REQUESTS .. input.customer
local ends_in = math.max((tonumber(redis.call('GET', key)) or 0) - now, 0) + input.interval
local wait = ends_in - input.burst * input.interval
if wait > 0 then return math.ceil(wait) end
redis.call('SET', key, now + ends_in, 'PX', math.ceil(ends_in))
return 0
