-- A wrk script: post each line of a file in turn, check every response, and print totals as JSON.
-- A line has three tab-separated fields: a patient id, `task=risk` pairs, and the request body.
-- A risk of `None` means that the task must not be scored.
local TOLERANCE = 0.02
local requests, expected_risks, request_count, threads = {}, {}, 0, {}
correct_count, refused_count = 0, 0

function setup(thread)
  threads[#threads + 1] = thread
end

function init(arguments)
  local headers = { ["Content-Type"] = "application/json" }
  for line in io.lines(arguments[1]) do
    local patient_id, risk_pairs, body = line:match("^([^\t]*)\t([^\t]*)\t(.*)")
    expected_risks[patient_id] = {}
    for task, risk in risk_pairs:gmatch("(%S+)=(%S+)") do
      expected_risks[patient_id]['"' .. task .. '":{'] = tonumber(risk) or false
    end
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
  local mean_delay_ms = tonumber(arguments[2])
  if mean_delay_ms > 0 then
    function delay() return mean_delay_ms * (0.5 + math.random()) end
  end
end

function request()
  request_count = request_count + 1
  return requests[request_count % #requests + 1]
end

-- Returns the members of the object that `key` opens, in compact JSON, without the braces.
local function find_object(json, key)
  local _, brace_index = json:find(key, 1, true)
  local object = brace_index and json:match("^%b{}", brace_index)
  return object and object:sub(2, -2)
end

local function is_score_correct(score, expected_risk)
  -- Nested objects, such as the points of the curve, have their own probabilities.
  local fields = score:gsub("%b{}", "")
  local is_scored = fields:find('"status":"ok"', 1, true) ~= nil
  if not expected_risk then return not is_scored end
  local risk = is_scored and tonumber(fields:match('"probability":([^,]+)') or "")
  return risk and math.abs(risk - expected_risk) <= TOLERANCE
end

-- Fields are looked up by name, so their order and any additional fields do not matter.
local function is_response_correct(body)
  local risks = expected_risks[body:match('"patient_id":"([^"]*)"')]
  local scores_index = body:find('"scores":{', 1, true)
  if not (risks and scores_index) then return false end
  local scores = body:sub(scores_index)
  for key, expected_risk in pairs(risks) do
    local score = find_object(scores, key)
    if not (score and is_score_correct(score, expected_risk)) then return false end
  end
  return true
end

function response(status, _, body)
  if status == 429 then
    refused_count = refused_count + 1
  elseif status == 200 and is_response_correct(body) then
    correct_count = correct_count + 1
  end
end

function done(summary, latency)
  local correct, refused = threads[1]:get("correct_count"), threads[1]:get("refused_count")
  local errors = summary.errors
  local socket_error_count = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format(
    '{"correct": %d, "refused": %d, "failed": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    correct, refused, summary.requests - correct - refused + socket_error_count,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
