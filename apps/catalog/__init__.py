"""The applications, one to a folder. A variant on another database is a module in its application's folder."""

from apps.catalog import datasette, fief, ihatemoney, oscar, pretalx, wagtail
from apps.catalog.fief import on_asyncpg
from apps.catalog.ihatemoney import on_mysql

_MODULES = (wagtail, oscar, pretalx, ihatemoney, on_mysql, fief, on_asyncpg, datasette)
APPS = {module.APP.name: module.APP for module in _MODULES}
