-- input: {created_at, windows, wakes, polled, scheduled}: new deliveries, and the endpoints whose new ones must
-- pass the relay, wait to be fetched, or wait for their time. Skipping the relay is for `scripts/bench latency`.

-- Not while SQL may hold older ones, which new ones would otherwise overtake for ever.
local function may_skip_relay(window)
  local endpoint = window.endpoint
  local version, more = unpack(redis.call('HMGET', STATE .. endpoint, 'version', 'more'))
  local queued = redis.call('LLEN', QUEUE .. endpoint)
  local is_current = tonumber(version) == window.version or queued == 0 and (tonumber(version) or 0) <= window.version
  return is_current and more ~= '1' and queued + #window.due < tonumber(WINDOW)
    and not is_due_in(DUE, endpoint) and not is_due_in(FRESH, endpoint)
end

for _, window in ipairs(input.windows) do
  if may_skip_relay(window) then
    note_fresh_work(window.endpoint)
    push(window, input.created_at)
    send_wakeup(CLAIM_WAKEUP)
  else
    table.insert(input.wakes, window.endpoint)
  end
end
for _, endpoint in ipairs(input.wakes) do
  note_fresh_work(endpoint)
  wake(endpoint, 0)
end
for endpoint, delay in pairs(input.scheduled) do plan(endpoint, delay) end
if #input.wakes > 0 or next(input.scheduled) then send_wakeup(RELAY_WAKEUP) end
-- A Redis user may be denied channels, and long polls then look by themselves.
if #input.polled > 0 then redis.pcall('PUBLISH', POLLED, table.concat(input.polled, ' ')) end
