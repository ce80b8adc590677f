"""What people write today: parse each line, set the clock, and ask the `limits` library."""

import re
import sys
import time
from datetime import datetime

import limits

LINE = re.compile(r"(\S+) \S+ \S+ \[([^\]]+)\]")
now = 0.0
time.time = lambda: now
hit = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage()).hit
limit, denied = limits.parse("60/minute"), 0
with open(sys.argv[1]) as log:
    for line in log:
        client, stamp = LINE.match(line).groups()
        now = datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z").timestamp()
        denied += not hit(limit, client)
print(denied)
