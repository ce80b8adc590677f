limiters:
  login: { policy: "nginx rate=60r/m burst=20 nodelay", where: "path = '/login'" }
  api:   { strategy: gcra, limit: 100, period: 1m, burst: 50, where: "path LIKE '/api/%'" }
