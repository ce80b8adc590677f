"""Reports on rate limits: plans, scorecards, tunings, verifications and traces."""
