-- input: {name, fields}: a worker, and RQ's record of it. A worker that gives no fields has stopped.
-- It is written afresh each time, since Redis may have been wiped.
local PRESUMED_DEAD_AFTER = 10
local key = WORKER .. input.name
if #input.fields == 0 then return unregister(key) end

redis.call('HSET', key, unpack(input.fields))
redis.call('EXPIRE', key, PRESUMED_DEAD_AFTER)
redis.call('SADD', ALL_QUEUES, WORKERS_QUEUE)
redis.call('SADD', ALL_WORKERS, key)
redis.call('SADD', OUR_WORKERS, key)
