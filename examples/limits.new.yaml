limiters:
  login: { policy: "nginx rate=5r/m burst=5 nodelay", where: "path = '/login'" }
  api:   { strategy: gcra, limit: 100, period: 60s, burst: 20, where: "path LIKE '/api/%'" }
  pages: { policy: "sliding-window 60/1m", where: "path LIKE '/products/%'" }
