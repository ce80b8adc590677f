"""Asks a real DRF view. Django's settings are global, so this runs in a process of its own.

Reads a list of (settings, arrivals) as JSON, and prints each arrival's status and Retry-After.
"""

import json
import sys
import time

import django
from django.conf import settings

settings.configure(
    CACHES={"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}},
    REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None},
)
django.setup()


def play(source, arrivals):
    from django.core.cache import cache
    from rest_framework.response import Response
    from rest_framework.test import APIRequestFactory
    from rest_framework.throttling import UserRateThrottle
    from rest_framework.views import APIView

    class KeyedThrottle(UserRateThrottle):
        def timer(self):
            return time.time()

        def get_cache_key(self, request, view):
            return super().get_cache_key(request, view) if self.get_ident(request) else None

    names = {"UserRateThrottle": KeyedThrottle}
    exec(source, names)
    KeyedThrottle.THROTTLE_RATES = names.get("REST_FRAMEWORK", {}).get("DEFAULT_THROTTLE_RATES")

    class View(APIView):
        throttle_classes = names.get("throttle_classes", [KeyedThrottle])

        def get(self, request):
            return Response()

    cache.clear()
    view, requests = View.as_view(), APIRequestFactory()
    for key, now, _ in arrivals:
        time.time = lambda now=now: now / 1000
        response = view(requests.get("/", REMOTE_ADDR=key))
        yield response.status_code, int(response.headers.get("Retry-After", 0))


if __name__ == "__main__":
    json.dump([list(play(*case)) for case in json.load(sys.stdin)], sys.stdout)
