"""Lets a recording hold psycopg's errors, with their diagnostics and without their connection."""

from typing import Any

from psycopg import errors, pq

from rewound.effects import codec
from rewound.effects.patching import Function


class _Diagnostics(dict[int, bytes]):
    """An error's fields, in the form that psycopg takes in place of a result."""


class _Finished:
    """For the early releases of psycopg 3.1, which have no `FinishedPGconn`."""


def _diagnostics(field: Function) -> dict[str, Any]:
    return {name.name.lower(): value for name in pq.DiagnosticField if (value := field(name)) is not None}


def _load_diagnostics(fields: dict[str, bytes]) -> _Diagnostics:
    return _Diagnostics({pq.DiagnosticField[name.upper()]: value for name, value in fields.items()})


def install() -> None:
    codec.register(
        pq.PGresult, "diagnostics", lambda result: _diagnostics(result.error_field), _load_diagnostics
    )
    codec.register(_Diagnostics, "diagnostics", lambda fields: _diagnostics(fields.get), _load_diagnostics)
    # The error of a failed connection carries its password.
    finished = getattr(errors, "FinishedPGconn", _Finished)
    for carrier in (finished, pq.PGconn):
        codec.register(carrier, "pgconn", lambda _: None, lambda _: finished())
