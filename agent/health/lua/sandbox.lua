-- Leaves a script only what computes, runs it, and returns a new table of strings.
local source, open_libs, live = ...
local compile, unpack, byte, format = loadstring or load, unpack or table.unpack, string.byte, string.format
local error, pcall, rawget, select, tostring, type = error, pcall, rawget, select, tostring, type

local kept = {}
local names = [[_G _VERSION assert error getfenv getmetatable ipairs next pairs pcall rawequal rawget rawset
  select setfenv setmetatable table tonumber tostring type xpcall]]
for name in (names .. (open_libs and " coroutine math string" or "")):gmatch("%S+") do
  kept[name] = _G[name]
end
kept.os = { time = os.time, date = os.date }
kept.obj, kept.unpack = live, unpack
function kept.print() end
function kept.require(name)
  return type(kept[name]) == "table" and kept[name] or error("there is no such module", 2)
end
function kept.loadstring(text, name)
  if byte(text) == 27 then -- Lua does not check bytecode, which can then write anywhere in memory.
    return nil, "compiled Lua is not allowed"
  end
  return compile(text, name)
end

-- Argo CD's takes nil, a boolean or a table for `%s`.
function string.format(pattern, ...)
  local values, count = { ... }, select("#", ...)
  for at = 1, count do
    values[at] = type(values[at]) == "number" and values[at] or tostring(values[at])
  end
  return format(pattern, unpack(values, 1, count))
end
string.dump = nil
if not open_libs then
  debug.setmetatable("", nil)
end
local globals, each = _G, pairs
for name in each(globals) do
  globals[name] = nil
end
for name, value in each(kept) do
  globals[name] = value
end

local function text(value)
  return (type(value) == "string" or type(value) == "number") and value .. "" or ""
end

local function verdict(ok, ...)
  local count = select("#", ...)
  local result = count > 0 and select(count, ...) or nil
  if not ok then
    return { error = text(result) }
  elseif result == nil then
    return {}
  elseif type(result) ~= "table" then
    return { error = "it returned a " .. type(result) .. ", not a table" }
  elseif kept.next(result) == nil then
    return {}
  end
  local status = rawget(result, "status") or rawget(result, "Status")
  return { status = text(status), message = text(rawget(result, "message") or rawget(result, "Message")) }
end

local script, mistake = kept.loadstring(source, "=health.lua")
if not script then
  return { error = mistake }
end
return verdict(pcall(script))
