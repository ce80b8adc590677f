"""Asks a real view under django-ratelimit. Django's settings are global, so this runs in a process of its own.

Reads a list of (settings, arrivals) as JSON, and prints for each arrival its status, the seconds until the
denying limit's window ends, and the least that a limit had remaining.
"""

import json
import sys
import time

import django
from django.conf import settings

CACHE = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 10**6}}
settings.configure(CACHES={"default": CACHE})
django.setup()


def play(source, arrivals):
    from django.core.cache import cache
    from django.core.exceptions import PermissionDenied
    from django.test import RequestFactory
    from django_ratelimit import core
    from django_ratelimit.decorators import ratelimit

    names, usages, get_usage = {"ratelimit": ratelimit, "__name__": "views"}, [], core.get_usage
    exec(f"{source}\ndef view(request): return 200", names)
    settings.RATELIMIT_IPV6_MASK = names.get("RATELIMIT_IPV6_MASK", 64)
    core.get_usage = lambda *args: usages.append(get_usage(*args)) or usages[-1]
    cache.clear()
    for key, now, *_ in arrivals:
        time.time = lambda now=now: now / 1000
        usages.clear()
        try:
            status = names["view"](RequestFactory().get("/", REMOTE_ADDR=key))
            yield status, 0, min(usage["limit"] - usage["count"] for usage in usages)
        except PermissionDenied:
            yield 403, usages[-1]["time_left"] + 1, 0
    core.get_usage = get_usage


if __name__ == "__main__":
    json.dump([list(play(*case)) for case in json.load(sys.stdin)], sys.stdout)
