"""The strategies' definitions in exact fractions, written for clarity and sharing nothing with the source."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction
from math import ceil, floor

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MS = timedelta(milliseconds=1)


def fraction(number):
    return Fraction(repr(number))


class Exact:
    """One key. `judge` gives (allowed, remaining, reset_at) and changes nothing."""

    def __init__(self, spec):
        self.spec = spec
        self.admitted = []

    def check(self, now, cost):
        at = max([now] + [t for t, _ in self.admitted[-1:]])
        allowed, remaining, reset_at = self.judge(at, cost)
        if allowed:
            self.admitted.append((at, cost))
            self.charge(at, cost)
        retry = 0 if allowed else self.wait(at, cost) + at - now
        return allowed, max(0, floor(remaining)), ceil(reset_at), retry

    def charge(self, at, cost):
        pass

    def wait(self, at, cost):
        """Found by asking, which is what makes a retry time true."""
        period = fraction(self.spec.period)
        if cost > self.spec.limit:
            return ceil(period)
        low, high = 0, ceil(2 * period) + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.judge(at + middle, cost)[0] else (middle, high)
        return high


class Bucket(Exact):
    def __init__(self, spec):
        super().__init__(spec)
        if spec.strategy == "gcra":
            self.capacity, self.rate = fraction(spec.burst), fraction(spec.limit) / fraction(spec.period)
        else:
            self.capacity, self.rate = fraction(spec.capacity), fraction(spec.refill_per_sec) / 1000
        self.last = None

    def level(self, at):
        if self.last is None:
            return self.capacity
        return min(self.capacity, self.last[1] + (at - self.last[0]) * self.rate)

    def judge(self, at, cost):
        level = self.level(at)
        left = level - cost if level >= cost else level
        return level >= cost, left, at + (self.capacity - left) / self.rate

    def charge(self, at, cost):
        self.last = (at, self.level(at) - cost)

    def wait(self, at, cost):
        return ceil((cost - self.level(at)) / self.rate)


class Counter(Exact):
    def window(self, at):
        cadence = self.spec.get("reset_cadence", "fixed")
        if cadence == "fixed":
            period, anchor = fraction(self.spec.period), self.spec.get("anchor", 0)
            start = anchor + floor((at - anchor) / period) * period
            return start, start + period
        offset = self.spec.offset_minutes * 60_000
        start = (EPOCH + (at + offset) * MS).replace(hour=0, minute=0, second=0, microsecond=0)
        end = start + timedelta(days=1)
        if cadence == "calendar-week":
            start -= timedelta(days=(start.isoweekday() - self.spec.week_starts_on) % 7)
            end = start + timedelta(days=7)
        elif cadence == "calendar-month":
            start = start.replace(day=1)
            end = (start + timedelta(days=32)).replace(day=1)
        return (start - EPOCH) // MS - offset, (end - EPOCH) // MS - offset

    def judge(self, at, cost):
        start, end = self.window(at)
        room = fraction(self.spec.limit) - sum(c for t, c in self.admitted if t >= start)
        return cost <= room, room - cost if cost <= room else room, end

    def wait(self, at, cost):
        return ceil(self.window(at)[1] - at)


class Sliding(Exact):
    def judge(self, at, cost):
        period, buckets = fraction(self.spec.period), self.spec.buckets
        width = period / buckets
        cell = floor(at / width)
        room = fraction(self.spec.limit)
        for t, c in reversed(self.admitted):
            age = cell - floor(t / width)
            if age > buckets:
                break
            room -= c if age < buckets else c * (cell + 1 - at / width)
        return cost <= room, room - cost if cost <= room else room, (cell + 1) * width + period


class Log(Exact):
    def judge(self, at, cost):
        period = fraction(self.spec.period)
        edge = floor(at - period)
        counted = [(t, c) for t, c in self.admitted if t > edge]
        room = fraction(self.spec.limit) - sum(c for _, c in counted)
        return (
            cost <= room,
            room - cost if cost <= room else room,
            (counted[0][0] if counted else at) + period,
        )


def model(spec):
    if spec.strategy == "sliding-window" or spec.get("reset_cadence") == "rolling":
        return Sliding(spec)
    return {"gcra": Bucket, "token-bucket": Bucket, "sliding-window-log": Log}.get(spec.strategy, Counter)(
        spec
    )
