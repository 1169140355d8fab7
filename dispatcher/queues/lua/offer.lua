-- input: {created_at, windows, wakes, polled}: new deliveries, and the endpoints whose new ones must pass
-- the relay or wait to be fetched. Skipping the relay is for `scripts/bench latency`.

-- Not while SQL may hold older ones, which new ones would otherwise overtake for ever.
local function may_skip_relay(window)
  local endpoint = window.endpoint
  local version, more = unpack(redis.call('HMGET', STATE .. endpoint, 'version', 'more'))
  local queued = redis.call('LLEN', QUEUE .. endpoint)
  local is_current = tonumber(version) == window.version or queued == 0 and (tonumber(version) or 0) <= window.version
  return is_current and more ~= '1' and queued + #window.due < tonumber(WINDOW)
    and (tonumber(redis.call('ZSCORE', DUE, endpoint)) or math.huge) > now
end

for _, window in ipairs(input.windows) do
  if may_skip_relay(window) then
    push(window, input.created_at)
    send_wakeup(CLAIM_WAKEUP)
  else
    table.insert(input.wakes, window.endpoint)
  end
end
for _, endpoint in ipairs(input.wakes) do wake(endpoint, 0) end
if #input.wakes > 0 then send_wakeup(RELAY_WAKEUP) end
-- A Redis user may be denied channels, and long polls then look by themselves.
if #input.polled > 0 then redis.pcall('PUBLISH', POLLED, table.concat(input.polled, ' ')) end
