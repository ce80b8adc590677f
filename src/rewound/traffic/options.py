"""How to read traffic, in the words of the command line."""

from dataclasses import dataclass
from typing import Any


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
    trusted_proxies: str | None = None
    lookup: str | None = None


@dataclass(frozen=True)
class Selection:
    """One policy's view. `key` and `cost` replace those of the options; `where` narrows theirs."""

    key: str | None = None
    cost: str | None = None
    where: str | None = None


@dataclass(frozen=True)
class Clients(Selection):
    """Says whose each request is, and skips none. Where no column plainly says so, another selection's key does."""

    cost: str | None = "none"


@dataclass(frozen=True)
class UserOrAddress(Selection):
    """Where the key is a user, a request without one counts by its address."""


@dataclass(frozen=True)
class ByNetwork(Selection):
    """Where no key is given and the client is an address, an IPv6 one counts by its first `bits`."""

    bits: int = 64


@dataclass(frozen=True)
class Computed(Selection):
    """Its key is worked out by code, and taken as it is. A row where that is null is not selected."""

    cost: str | None = "none"

    @property
    def is_named(self) -> bool:
        """Whether its keys' text is needed once they are numbered."""
        return True

    @property
    def log_formats(self) -> tuple[str, ...]:
        """nginx formats that the logs are likely to have."""
        return ()

    def bind(self, catalog: Any, keys: list[tuple[str, ...]]) -> str:
        """Adds its column to the `Catalog`, and names it. `keys` are those of the selections before it."""
        raise NotImplementedError
