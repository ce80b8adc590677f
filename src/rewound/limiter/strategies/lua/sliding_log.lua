local limit, period = params('<dd')
local at = now > last and now or last
local edge = at - period
head = seek(head, edge)
if head < finish and slot(head) == edge then head = head + 2 end
local total = slot(finish - 1)
local room = limit - (total - slot(head - 1))
local reset = (head < finish and slot(head) or at) + period
local units = ceil(cost)
if units <= room then
  charge(at, at, units, at + period)
  return verdict(true, room - units, reset, 0)
end
if units <= limit then at = slot(min(seek(head + 1, total + units - limit), finish - 1) - 1) end
return verdict(false, room, reset, at - now + period)
