# Asks a real Rack::Attack, on Rails' memory cache. Reads a list of [settings, arrivals] as JSON, and prints for
# each arrival its status, its Retry-After and the least that a throttle had remaining.
require "json"
require "active_support"
require "active_support/cache"
require "rack/attack"

def Time.now = at(Rational($now, 1000))

def play(settings, arrivals)
  Rack::Attack.clear_configuration
  Rack::Attack.cache.store = ActiveSupport::Cache::MemoryStore.new
  Rack::Attack.throttled_response_retry_after_header = true
  eval(settings)
  app = Rack::Attack.new(->(_) { [200, {}, []] })
  arrivals.map do |key, instant, _, path|
    $now = instant
    request = Rack::MockRequest.env_for(path || "/", key.empty? ? {} : { "REMOTE_ADDR" => key })
    status, headers = app.call(request)
    left = request.fetch("rack.attack.throttle_data", {}).values.map { |data| data[:limit] - data[:count] }
    [status, headers["retry-after"].to_i, [left.min || 0, 0].max]
  end
end

puts JSON.generate(JSON.parse($stdin.read).map { |each| play(*each) })
