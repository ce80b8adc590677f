-- Each script is its Python step, operation for operation. Doubles travel packed: text would lose digits.
local floor, ceil, min = math.floor, math.ceil, math.min
local MAX = 2 ^ 53
local key = KEYS[1]
local now, cost, on_server_clock, charging, expiry, params_at = struct.unpack('<ddddd', ARGV[1])
if on_server_clock == 1 then
  local time = redis.call('TIME')
  now = time[1] * 1000 + floor(time[2] / 1000)
end

local function params(format)
  return struct.unpack(format, ARGV[1], params_at)
end

local function expire(cold_at)
  local ms = on_server_clock == 1 and min(ceil(cold_at - now) + expiry, MAX) or expiry
  if ms > 0 then redis.call('PEXPIRE', key, string.format('%.0f', ms)) end
end

local function load_pair(first, second)
  local stored = redis.call('GET', key)
  if stored then first, second = struct.unpack('<dd', stored) end
  return first, second
end

local function save_pair(first, second, cold_at)
  if charging == 1 then
    redis.call('SET', key, struct.pack('<dd', first, second))
    expire(cold_at)
  end
end

local function verdict(allowed, remaining, reset_at, retry)
  remaining = remaining > 0 and floor(remaining) or 0
  return {allowed and 1 or 0, remaining, min(ceil(reset_at), MAX), min(ceil(retry), MAX), now}
end
