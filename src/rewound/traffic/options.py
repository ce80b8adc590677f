"""How to read traffic, in the words of the command line."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    format: str | None = None
    log_format: str | None = None
    key: str | None = None
    time: str | None = None
    cost: str | None = None
    duration: str | None = None
    where: str | None = None
    time_unit: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    max_bad_lines: str | int | None = None


@dataclass(frozen=True)
class Selection:
    """One policy's view. `key` and `cost` replace those of the options; `where` narrows theirs."""

    key: str | None = None
    cost: str | None = None
    where: str | None = None
