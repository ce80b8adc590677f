"""A harness's settings, and how they are checked."""

import os
import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from rewound.effects.codec import Tree
from rewound.effects.queries.rows import value_of

GUARDS = ("kernel", "process")


class Rules(Struct, frozen=True):
    """How a harness runs a body. `map_hosts` pairs names that stand for one host in two environments."""

    guard: str = "kernel"
    timeout_seconds: float = 30.0
    ports: dict[str, str] = {}
    allow_write: tuple[str, ...] = ()
    map_hosts: dict[str, str] = {}
    columns: dict[str, Tree] = {}  # New columns as `table.name`, to their values.
    database: str | None = None  # The scratch database's URL.
    amends: bool = False  # Whether to give back a recording with its changed queries taken in.
    traced: tuple[str, ...] = ()  # Files and folders whose lines are noted as they run.


def make_rules(
    *,
    ports: Mapping[str, str] | None = None,
    guard: str = "kernel",
    timeout: float = 30.0,
    allow_write: Iterable[str | os.PathLike[str]] = (),
    map_hosts: Mapping[str, str] | None = None,
) -> Rules:
    if guard not in GUARDS:
        raise ValueError(f'guard is "kernel" or "process", not {guard!r}')
    if not 0 < timeout <= 86_400:
        raise ValueError(f"timeout is in seconds, above 0 and at most 86400, not {timeout!r}")
    for name, shadow in (ports or {}).items():
        if shadow not in ("stub", "deny"):
            raise ValueError(f'the port {name} is "stub" or "deny", not {shadow!r}')
    paths = [allow_write] if isinstance(allow_write, str | os.PathLike) else allow_write
    writable = tuple(os.path.realpath(path) for path in paths)
    return Rules(guard, timeout, dict(ports or {}), writable, dict(map_hosts or {}))


def column_values(texts: Iterable[str]) -> dict[str, Tree]:
    values: dict[str, Tree] = {}
    for text in texts:
        column, equals, value = text.partition("=")
        parts = [part.strip().strip('"`').lower() for part in column.split(".")]
        if not equals or len(parts) not in (2, 3) or not all(parts):
            raise ValueError(f"--column takes TABLE.NAME=VALUE, such as orders.archived=false, not {text!r}")
        if (name := ".".join(parts[-2:])) in values:
            raise ValueError(f"--column names {name} twice; keep one")
        values[name] = value_of(value.strip())
    return values


def host_pairs(texts: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        recorded, _, local = (re.sub(r"^\w+://|/$", "", part.strip()).lower() for part in text.partition("="))
        if not recorded or not local:
            raise ValueError(
                f"hosts are mapped as RECORDED=LOCAL, such as pay.test=localhost:9000, not {text!r}"
            )
        pairs[recorded] = local
    return pairs
