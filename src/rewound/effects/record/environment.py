"""What a replay's process must share with this one: the time zone, and how strings hash."""

import os
from contextlib import suppress
from functools import cache
from time import localtime, time


def environment() -> tuple[str, str | None, str | None]:
    """The fields of a recording's `Environment`."""
    seed = os.environ.get("PYTHONHASHSEED") or None
    return os.environ.get("TZ") or _system_zone(), seed, None if seed and seed.isdigit() else _hash_key()


@cache
def _hash_key() -> str | None:
    with suppress(ImportError, ValueError, AttributeError):
        import ctypes

        return bytes((ctypes.c_char * 16).in_dll(ctypes.pythonapi, "_Py_HashSecret")).hex()
    return None


@cache
def _system_zone() -> str:
    """A server in UTC seldom says so in `TZ`, and the machine that replays is seldom in UTC."""
    _, found, name = os.path.realpath("/etc/localtime").partition("/zoneinfo/")
    if found:
        return name
    west = -localtime(time()).tm_gmtoff // 60
    return f"LOCAL{'-' * (west < 0)}{abs(west) // 60}:{abs(west) % 60:02}" if west else "UTC"
