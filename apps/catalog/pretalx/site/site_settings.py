"""pretalx's own settings, which read pretalx.cfg, for a site with no TLS and no built static files."""

from pretalx.settings import *  # noqa: F403
from pretalx.settings import STORAGES

STORAGES["staticfiles"] = {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"}
CSRF_COOKIE_SECURE = False
