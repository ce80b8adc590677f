"""The least that a shop needs beside Oscar's defaults. Mail goes to loopback, and search uses the database."""

import json
from pathlib import Path

import oscar
from oscar.defaults import *  # noqa: F403

_site = json.loads(Path("site.json").read_text())

SECRET_KEY = _site["secrets"]["signing"]
ALLOWED_HOSTS = ["localhost"]
SITE_ID = 1
TIME_ZONE = "UTC"
ROOT_URLCONF = "site_urls"
STATIC_URL, MEDIA_URL, MEDIA_ROOT = "/static/", "/media/", Path("media").resolve()
INSTALLED_APPS = [*oscar.INSTALLED_APPS, "sorl.thumbnail"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": _site["ports"]["postgres"],
        "NAME": "postgres",
        "USER": "site",
        "PASSWORD": _site["secrets"]["database"],
        "ATOMIC_REQUESTS": True,
    }
}
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "oscar.apps.basket.middleware.BasketMiddleware",
]
_processors = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
    "oscar.apps.checkout.context_processors.checkout",
    "oscar.apps.communication.notifications.context_processors.notifications",
    "oscar.apps.search.context_processors.search_form",
    "oscar.core.context_processors.metadata",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _processors},
    }
]
AUTHENTICATION_BACKENDS = ["oscar.apps.customer.auth_backends.EmailBackend"]
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
EMAIL_HOST, EMAIL_PORT = "127.0.0.1", _site["ports"]["mail"]
DEFAULT_FROM_EMAIL = OSCAR_FROM_EMAIL = "shop@example.test"
OSCAR_INITIAL_ORDER_STATUS = "Placed"
OSCAR_ORDER_STATUS_PIPELINE = {"Placed": ("Sent",), "Sent": ()}
# Without DEBUG, Django prints no traceback unless it is told to.
LOGGING = {
    "version": 1,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "ERROR"},
}
