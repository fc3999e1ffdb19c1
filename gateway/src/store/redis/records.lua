-- One space of records: a hash of values, its keys in order, and the expiry of those that have one.
local values, keys, expiries = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function get(key)
  local expiry = redis.call('ZSCORE', expiries, key)
  if expiry and tonumber(expiry) <= now then return false end
  return redis.call('HGET', values, key)
end

local function remove(...)
  redis.call('HDEL', values, ...)
  redis.call('ZREM', keys, ...)
  redis.call('ZREM', expiries, ...)
end

-- Returns whether more may be left.
local function sweep(limit)
  local expired = redis.call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', 0, limit)
  if #expired > 0 then remove(unpack(expired)) end
  return #expired == limit
end

local function has_tag(value, tags)
  for at = 1, #tags, 16 do
    if value and value:sub(1, 16) == tags:sub(at, at + 15) then return true end
  end
  return false
end

local operations = { get = get }

function operations.write(key, condition, tags, expiry, value)
  local old = get(key)
  if (condition == 'absent' and old) or (condition == 'tagged' and not has_tag(old, tags)) then
    return { 0, false }
  end
  if not value then
    remove(key)
    return { 1, old }
  end
  redis.call('HSET', values, key, value)
  redis.call('ZADD', keys, 0, key)
  if expiry == 'never' then
    redis.call('ZREM', expiries, key)
  elseif expiry ~= 'unchanged' then
    redis.call('ZADD', expiries, now + expiry, key)
  end
  sweep(8)
  return { 1, false }
end

-- No UTF-8 text has the byte 255, so it sorts after every key with the prefix.
function operations.page(prefix, from, size)
  local found = redis.call('ZRANGEBYLEX', keys, '[' .. from, '(' .. prefix .. '\255', 'LIMIT', 0, size + 1)
  local live_keys, live_values, bytes = {}, {}, 0
  for at, key in ipairs(found) do
    if at > tonumber(size) or bytes > 4000000 then return { live_keys, live_values, key } end
    local value = get(key)
    if value then
      table.insert(live_keys, key)
      table.insert(live_values, value)
      bytes = bytes + #value
    end
  end
  return { live_keys, live_values, false }
end

function operations.sweep()
  return sweep(1000) and 1 or 0
end

return operations[ARGV[1]](unpack(ARGV, 2))
