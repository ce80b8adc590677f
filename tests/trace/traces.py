from pathlib import Path

from rewound.trace import record_limiter

FIXTURES = Path(__file__).with_name("fixtures")


def recorded(policy, arrivals, **options):
    recorder = record_limiter(policy, **options)
    for key, now, cost in arrivals:
        recorder.clock.set(now)
        recorder.limiter.check(key, cost)
    return recorder.trace()
