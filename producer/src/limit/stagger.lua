-- Reserves a span of time behind all earlier reservations, on Redis's clock and in microseconds.
-- KEYS[1] holds the end of the last one. Returns the wait until the span starts, or -1 if it would
-- end past the horizon.
local delay, span, horizon = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local start = math.max(now + delay, tonumber(redis.call('GET', KEYS[1]) or 0))
if start + span > now + horizon then return -1 end
local lifetime = string.format('%.0f', (start + span - now) / 1000 + 1000)
redis.call('SET', KEYS[1], string.format('%.0f', start + span), 'PX', lifetime)
return start - now
