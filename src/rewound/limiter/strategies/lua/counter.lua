local limit, span, windows, anchor = params('<dddd')
local DAY = 86400000

local function next_month(day)
  local in_era = (day + 719468) % 146097
  local year = floor((in_era - floor(in_era / 1460) + floor(in_era / 36524) - floor(in_era / 146096)) / 365)
  local in_year = in_era - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * in_year + 2) / 153)
  if month < 11 then return day - in_year + floor((153 * (month + 1) + 2) / 5) end
  year = year + 1
  return day - in_era + 365 * year + floor(year / 4) - floor(year / 100) + floor(year / 400)
end

local function window_end()
  local since = now - anchor
  if span == 0 then return anchor + next_month(floor(since / DAY)) * DAY end
  local start = floor(since / span) * span
  return anchor + start + ceil((floor((since - start) * windows / span) + 1) * span / windows)
end

local used, finish = load_pair(0, -math.huge)
if now >= finish then used, finish = 0, window_end() end
if used + cost > limit then return verdict(false, limit - used, finish, finish - now) end
used = used + cost
save_pair(used, finish, finish)
return verdict(true, limit - used, finish, 0)
