local limit, unit, span, cells, buckets = params('<ddddd')
local at = now > last and now or last
local spans = floor(at / span)
local start = spans * span
local ticks = (at - start) * cells
local passed = floor(ticks / span) + 1
local left = passed * span - ticks
local cell = spans * cells + passed
local reset = start + ceil((passed + buckets) * span / cells)

local oldest = cell - buckets
head = seek(head, oldest)
local total, before, fading = slot(finish - 1), slot(head - 1), 0
if head < finish and slot(head) == oldest then
  fading = (slot(head + 1) - before) * left * unit
  before = slot(head + 1)
end
local room = limit - (total - before) * unit
local need = cost * unit
if fading <= (room - need) * span then
  charge(at, cell, cost, at + (buckets + 1) * span / cells)
  return verdict(true, (room - need - fading / span) / unit, reset, 0)
end

local ahead = buckets * span
if need <= limit then
  head = min(seek(head + 1, total + cost - limit / unit), finish - 1) - 1
  local spare = (limit - (total - slot(head + 1)) * unit - need) * span
  local weight = (slot(head + 1) - slot(head - 1)) * unit
  ahead = left + (slot(head) - oldest) * span
  if 0 < spare and spare < weight * span then ahead = ahead - floor(spare / weight) end
end
return verdict(false, (room - fading / span) / unit, reset, (ahead > 0 and ceil(ahead / cells) or 1) + (at - now))
