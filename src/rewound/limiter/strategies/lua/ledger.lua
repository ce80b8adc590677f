-- The string holds the Python state from slot 1 on. A long ledger is read slot by slot, never whole.
local FIRST, SLACK, HUGE, EAGER_SLOTS = 5, 32, 2 ^ 50, 128
local front = redis.call('GETRANGE', key, 0, EAGER_SLOTS * 8 - 1)
if front == '' then front = struct.pack('<dddd', -MAX, FIRST, FIRST, 0) end
local last, head, finish = struct.unpack('<ddd', front)

local function slot(index)
  if index <= EAGER_SLOTS then return (struct.unpack('<d', front, index * 8 - 7)) end
  return (struct.unpack('<d', redis.call('GETRANGE', key, index * 8 - 8, index * 8 - 1)))
end

local function seek(low, bound)
  local high, stride = low, 2
  while high < finish and slot(high) < bound do
    low, high, stride = high + 2, high + stride, stride + stride
  end
  while low < high do
    local middle = low + floor((high - low) / 4) * 2
    if middle < finish and slot(middle) < bound then low = middle + 2 else high = middle end
  end
  return low
end

local function rewrite(at, mark, amount)
  local base = slot(head - 1)
  local kept = redis.call('GETRANGE', key, head * 8 - 8, finish * 8 - 9)
  local packed = {struct.pack('<dddd', at, FIRST, FIRST + finish - head + 2, 0)}
  for offset = 1, (finish - head) * 8, 16 do
    local old_mark, total = struct.unpack('<dd', kept, offset)
    packed[#packed + 1] = struct.pack('<dd', old_mark, total - base)
  end
  packed[#packed + 1] = struct.pack('<dd', mark, slot(finish - 1) - base + amount)
  redis.call('SET', key, table.concat(packed))
end

local function charge(at, mark, amount, cold_at)
  if charging == 0 then return end
  local merges = head < finish and slot(finish - 2) == mark
  if head == finish or not merges and (head - FIRST >= finish - head + SLACK or slot(head - 1) > HUGE) then
    rewrite(at, mark, amount)
  else
    local index = merges and finish - 2 or finish
    redis.call('SETRANGE', key, index * 8 - 8, struct.pack('<dd', mark, slot(finish - 1) + amount))
    redis.call('SETRANGE', key, 0, struct.pack('<ddd', at, head, index + 2))
  end
  expire(cold_at)
end
