"""The worker's app, without the recorder."""

import os

os.environ["DJANGO_SETTINGS_MODULE"] = "site_settings"

from pretalx.celery_app import app

__all__ = ["app"]
