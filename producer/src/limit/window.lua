-- The twin of window.rs, on Redis's clock and in microseconds.
-- KEYS[1] is a list of "time first last": the admissions numbered first+1 to last came at that time.
-- Returns now, the wait for the next free slot, then each slot's wait and count.
local key = KEYS[1]
local limit, window = tonumber(ARGV[1]), tonumber(ARGV[2])
local wanted, horizon = tonumber(ARGV[3]), tonumber(ARGV[4])

local function entry(index)
  local text = redis.call('LINDEX', key, index)
  if not text then return nil end
  local time, first, last = string.match(text, '(%d+) (%d+) (%d+)')
  return tonumber(time), tonumber(first), tonumber(last)
end

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local reply = { now, 0 }
local newest, _, total = entry(-1)
local at = math.max(now, newest or now)
total = total or 0

while wanted > 0 do
  local oldest, first = entry(0)
  if oldest and total - first >= limit then at = math.max(at, oldest + window + 1) end
  if at > now + horizon then
    reply[2] = at - now
    break
  end
  while oldest and oldest + window < at do
    redis.call('LPOP', key)
    oldest, first = entry(0)
  end
  -- Below one only where another process uses this name with a higher limit.
  local count = math.min(wanted, limit - (total - (first or total)))
  if count > 0 then
    redis.call('RPUSH', key, string.format('%.0f %.0f %.0f', at, total, total + count))
    redis.call('PEXPIRE', key, string.format('%.0f', (at - now + window) / 1000 + 1000))
    total, wanted = total + count, wanted - count
    reply[#reply + 1] = at - now
    reply[#reply + 1] = count
  end
end
return reply
