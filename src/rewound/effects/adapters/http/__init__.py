"""HTTP clients. Each adapter sits below its library's redirects, retries and cookies, so one call is one round trip.

`request` and `response` are the two forms that all of them share, and `round_trip` records and serves those.
"""
