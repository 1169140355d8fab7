-- input: {slots, lease}, where a slot is {endpoint, delivery}. Never shortens a lease.
for _, slot in ipairs(input.slots) do
  local key = SLOTS .. slot[1]
  if (tonumber(redis.call('ZSCORE', key, slot[2])) or 0) < now + input.lease then
    redis.call('ZADD', key, now + input.lease, slot[2])
  end
end
