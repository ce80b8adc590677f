"""The applications, one to a folder."""

from apps.catalog import datasette, fief, ihatemoney, oscar, wagtail

APPS = {module.APP.name: module.APP for module in (wagtail, oscar, ihatemoney, fief, datasette)}
