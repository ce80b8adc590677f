"""The production settings that `wagtail start` wrote, with mail on loopback and outside services off."""

import json
from pathlib import Path

from cms.settings import production
from cms.settings.production import *  # noqa: F403

_site = json.loads(Path("site.json").read_text())

SECRET_KEY = _site["secrets"]["signing"]
ALLOWED_HOSTS = ["localhost"]
INSTALLED_APPS = [
    "articles",
    "django.contrib.sitemaps",
    "wagtail.api.v2",
    "rest_framework",
    *production.INSTALLED_APPS,
]
ROOT_URLCONF = "site_urls"
EMAIL_HOST, EMAIL_PORT = "127.0.0.1", _site["ports"]["mail"]
DEFAULT_FROM_EMAIL = "cms@example.test"
WAGTAILADMIN_BASE_URL = "http://localhost"
WAGTAIL_ENABLE_UPDATE_CHECK = False
WAGTAIL_GRAVATAR_PROVIDER_URL = None
WAGTAILEMBEDS_FINDERS = []
