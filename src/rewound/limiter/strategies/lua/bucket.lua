local capacity, rate, unit = params('<ddd')
local level, last = load_pair(capacity, -MAX)
local at = now > last and now or last
level = min(level + (at - last) * rate, capacity)
local need = cost * unit
local allowed = level >= need
local retry = 0
if allowed then
  level = level - need
  save_pair(level, at, at + (capacity - level) / rate)
else
  retry = min(ceil((need - level) / rate), MAX) + ceil(at - now)
end
local refill = (capacity - level) / rate
local whole = floor(at)
return verdict(allowed, level / unit, whole + (refill < MAX and ceil(at - whole + refill) or MAX), retry)
