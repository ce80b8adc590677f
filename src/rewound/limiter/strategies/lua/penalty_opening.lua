-- The strategy's own script follows, as the body of a function. penalty.lua closes it.
local all_params = params
local function decide(first_param, cost)
local function params(format) return first_param, select(2, all_params(format)) end
