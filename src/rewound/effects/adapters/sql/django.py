"""Django's ORM needs no port of its own. This keeps the set-up of its connections out of recordings."""

from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper  # type: ignore[import-untyped]

from rewound.effects.adapters.connecting import opening
from rewound.effects.adapters.patching import Function, around, housekeeping
from rewound.effects.adapters.sql.pool_setup import answers_of, carry, setting_up


def _connect(live: Function, database: Any) -> None:
    with opening(database.vendor), setting_up(database):
        live(database)


def _ensure_connection(live: Function, database: Any) -> None:
    live(database)
    carry(answers_of(database))


def install() -> None:
    around(BaseDatabaseWrapper, "connect", _connect)
    around(BaseDatabaseWrapper, "ensure_connection", _ensure_connection)
    for method in ("close_if_unusable_or_obsolete", "close_if_health_check_failed"):
        housekeeping(BaseDatabaseWrapper, method)
