end

local BUCKET, LOG, NO_LIMIT = 0, 2, 2 ^ 200
local limit, _, _, _, _, kind, ban, counts, life = params('<ddddddddd')
local stored_ban = ban > 0 and redis.call('GET', KEYS[2])
local banned_until = stored_ban and struct.unpack('<d', stored_ban) or -MAX
local is_banned, is_trial = now < banned_until, charging == 0

local function slot(index)
  return (struct.unpack('<d', redis.call('GETRANGE', key, index * 8 - 8, index * 8 - 1)))
end

local function count()
  if kind == BUCKET then
    decide(0, 0)
    expire(slot(2) + life)
  else
    decide(NO_LIMIT, cost)
  end
  if kind == LOG then
    local head, needless = slot(2), slot(slot(3) - 1) - limit
    while slot(head + 1) < needless do head = head + 2 end
    redis.call('SETRANGE', key, 8, struct.pack('<d', head))
  end
end

local function answer()
  if counts == 1 or not is_banned then
    local own = decide(limit, cost)
    if own[1] == 1 and not is_banned then return own end
    if own[1] == 0 and counts == 1 then count() end
  end
  charging = 0
  local wait = decide(limit, cost)[4]
  if ban > 0 and not is_banned then
    banned_until = now + ban
    if not is_trial then
      key = KEYS[2]
      redis.call('SET', key, struct.pack('<d', banned_until))
      expire(banned_until)
    end
  end
  wait = min(math.max(wait, banned_until - now, 1), MAX)
  return verdict(false, 0, now + wait, wait)
end

if not is_trial or counts == 0 then return answer() end
-- The wait depends on the request being counted, so a trial counts it and then puts the key back.
local saved, ttl = redis.call('GET', key), redis.call('PTTL', key)
charging = 1
local tried = answer()
if saved then redis.call('SET', key, saved) else redis.call('DEL', key) end
if ttl >= 0 then redis.call('PEXPIRE', key, string.format('%.0f', ttl)) end
return tried
