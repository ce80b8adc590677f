"""Works out, a batch of requests at a time, which of a configuration's limits each meets, and with what keys."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rewound.traffic.columns import PEER, Catalog
from rewound.traffic.formats.layout import Column
from rewound.traffic.options import Computed
from rewound.traffic.series import each_distinct, numbers_of, text_of
from rewound.whatif.policies.nginx import logged
from rewound.whatif.policies.nginx.phases import Walk
from rewound.whatif.policies.nginx.site import Site, variables_in
from rewound.whatif.policies.nginx.syntax import Directive, doubt
from rewound.whatif.policies.nginx.variables import Batch, Doubt, Scope, Variables
from rewound.whatif.policies.sets import write_route

ROUTE, CLIENT, SECONDS = "route", "client", "seconds"
_ADDRESS = ("$binary_remote_addr", "$remote_addr")
_REDIRECTS = 'If it only redirects, --where "status <> 301" leaves its requests out'
_STEERING = ("try_files", "error_page", "index", "auth_request", "mirror")


class Router:
    def __init__(
        self, site: Site, writer: Site | None, assumed: Mapping[str, str], files: str | None
    ) -> None:
        """`writer` is the configuration that was in force when the log was written, if that is known."""
        self.site, self.files = site, files
        self.variables = Variables(site, assumed, writer)
        self.log_formats = (*(writer.log_formats() if writer else ()), *site.log_formats())
        self._answers = None if writer is None else writer.answers() & site.answers()
        self.keys = {self.key_name(number): use.key for number, use in enumerate(site.uses)}
        self.idle: set[Directive] = set()
        self.wanted = self._bearing()
        shape = _shape(site)
        self.errs_as_logged = writer is None or _shape(writer) == shape
        uses = [(use.key, use.holds) for use in site.uses], [block.uses for block in site.blocks]
        evidence = self._answers == site.answers(), self.variables.logs_peer, self.variables.logs_client
        # Configurations that differ only in their rates share their columns.
        self.digest = hashlib.sha256(
            repr((shape, self.errs_as_logged, uses, evidence, assumed, files)).encode()
        ).hexdigest()[:12]

    def key_name(self, use: int) -> str:
        key = self.site.uses[use].key
        is_fixed = all(map(self.variables.is_fixed, variables_in(key)))
        return f"key {key}" if is_fixed else f"key {self.site.uses[use].holds} {key}"

    def is_logged_answer(self, scope: Scope, answer: object) -> bool:
        """Whether the nginx that wrote the log gave this answer too, so that a request's status can rule it out."""
        if self._answers is None:
            return any(why.is_of_site for why, _ in scope.forks)
        return answer in self._answers

    def _bearing(self) -> set[str]:
        """The variables that can bear on a limit. Sets `idle` too."""
        blocks = self.site.blocks
        steering = [each for block in blocks for name in _STEERING for each in block.settings.get(name, ())]
        texts = [*self.keys.values(), *(arg for each in steering for arg in each.args)]
        wanted: set[str] = set()
        grown = self.variables.closure(["uri", *variables_in(*texts)])
        while grown != wanted:
            wanted, self.idle, bearing = grown, set(), set[Directive]()
            for block in blocks:
                for directive in block.script:
                    if _bears(directive, wanted, self.variables) or (
                        directive.name == "if" and _steers(directive, block)
                    ):
                        bearing |= {
                            directive,
                            *(each for each in directive.block or () if _bears(each, wanted, self.variables)),
                        }
                    self.idle |= {directive, *(directive.block or ())}
            self.idle -= bearing
            texts = [arg for each in bearing if each.name != "return" for arg in _read_by(each)]
            grown = wanted | self.variables.closure(variables_in(*texts))
        return wanted

    def columns(self, catalog: Catalog) -> dict[str, str]:
        names = {*self.wanted, "status", "request", "request_uri", *self.variables.closure(["remote_addr"])}
        names |= (
            {"host", "http_host", "server_name", "server_port", "scheme"}
            if len(self.site.servers) > 1
            else set()
        )
        names |= {"server_port"} if "scheme" in names else set()
        names |= {"host", "http_host"} if self.site.servers[0].patterns else set()
        names |= {"request_time"} if any(use.holds for use in self.site.uses) else set()
        found = logged.find_columns(catalog, sorted(names))
        return found if "request" in found else found | logged.find_columns(catalog, ["request_method"])

    def route(self, names: list[str], in_log: bool, *columns: pl.Series) -> pl.Series:
        """A struct with a field for each part."""
        batch = Batch(self.variables, dict(zip(names, columns, strict=False)), in_log, len(columns[0]))
        scope, ends = batch.everything(), _Ends(batch.size)
        parts = {}
        if any(use.holds for use in self.site.uses):
            given = batch.columns.get("request_time")
            is_logged = given is not None and "request_time" not in self.variables.assumed
            seconds = numbers_of(given if is_logged and given is not None else scope["request_time"])
            batch.known["\0seconds"], parts[SECONDS] = seconds, seconds.fill_null(0)
        away = (scope["uri"] == "").fill_null(False)
        if "status" in batch.columns:
            away |= logged.is_turned_away(text_of(batch.columns["status"]), batch.columns)
        if "request" in batch.columns:
            away |= scope["uri"].is_null() & batch.columns["request"].is_not_null()
        for each in scope.where(away.to_numpy()):
            ends.reach(each)
        walk = Walk(self, ends)
        for taken in scope.where(~away.to_numpy()):
            for each in self._by_server(taken, ends):
                walk.server(each)
        for name, key in self.keys.items():
            parts[name] = (batch.key(key) if name == f"key {key}" else ends.keys(name)).fill_null("")
        if self.site.real_ips != {None}:
            block = next(block for block in self.site.blocks if block.real_ip)
            parts[CLIENT] = scope.client(block).fill_null(batch.logged("remote_addr")).fill_null("-")
        return pl.DataFrame({ROUTE: ends.routes(), **parts}).to_struct()

    def _by_server(self, scope: Scope, ends: "_Ends") -> Iterator[Scope]:
        servers = self.site.servers
        possible = self._possible_servers(scope) if len(servers) > 1 else np.ones((1, len(scope)), bool)
        several = possible.sum(axis=0) > 1
        if several.any():
            lacking = [
                f"${name}"
                for name in ("host", "server_port")
                if name not in {*scope.batch.columns, *self.variables.assumed}
            ]
            place = servers[int(possible[:, several.argmax()].argmax())].place
            names, first = " and ".join(lacking) or "$host", next(iter(lacking), "$host")
            remedy = f"add {names} to the log_format, or pass --assume '{first}=VALUE'. {_REDIRECTS}"
            why = Doubt(doubt(place, "the log does not show which server took each request", remedy), True)
        for number, server in enumerate(servers):
            scopes = scope.where(possible[number] & ~several)
            scopes += scope.where(possible[number] & several, (why, number)) if several.any() else []
            for each in scopes:
                each.server = server
                if each.forks and all(block.setting("access_log") == "off" for block in server.walk()):
                    ends.rule_out(each)
                    continue
                for pattern in reversed(server.patterns):
                    if pattern.names.keys() & self.wanted:
                        hosts = each["host"]
                        for name, group in pattern.names.items():
                            matched = pattern.matches(hosts).fill_null(True)
                            each.values[name] = pattern.group(hosts, group).zip_with(matched, each[name])
                            each.batch.reasons[name] = "host"
                if server.patterns:
                    each.has_captures = False
                yield each

    def _possible_servers(self, scope: Scope) -> Any:
        """[server, request]"""
        site, assumed = self.site, self.variables.assumed

        def given(name: str) -> pl.Series:
            return (
                scope[name] if name in assumed or name == "host" else scope.of_batch(scope.batch.logged(name))
            )

        def servers(text: str) -> list[bool]:
            host, name, port, scheme = (None if each == "\0" else each for each in text.split("\n", 3))
            sockets = [each for each in site.sockets if scheme in (None, each.scheme)] or site.sockets
            sockets = [each for each in sockets if port in (None, each.port)] or sockets
            found = {n for each in sockets for n in each.servers_of(host)}
            found = {n for n in found if site.servers[n].first_name == name} or found
            return [number in found for number in range(len(site.servers))]

        first, *rest = (
            given(name).fill_null("\0") for name in ("host", "server_name", "server_port", "scheme")
        )
        table: list[list[bool]] = []

        def numbered(texts: pl.Series) -> pl.Series:
            table.extend(map(servers, texts))
            return pl.Series(np.arange(len(texts)))

        numbers = each_distinct(first + "\n" + rest[0] + "\n" + rest[1] + "\n" + rest[2], numbered).to_numpy()
        return np.array(table).T.take(numbers, axis=1)


def _shape(site: Site) -> object:
    """All that a configuration says, but for its limits."""

    def shape(directive: Directive) -> object:
        inner = (
            each for each in directive.block or () if not each.name.startswith(("limit_req", "limit_conn"))
        )
        return directive.name, directive.args, list(map(shape, inner))

    return shape(site.tree)


def _bears(directive: Directive, wanted: set[str], variables: Variables) -> bool:
    if directive.name == "set":
        target, *sources = variables_in(*directive.args)
        # The first use of a map fixes its value for the request.
        fixes = any(
            name in wanted and name in variables.site.tables and not variables.is_fixed(name)
            for name in sources
        )
        return target in wanted or fixes
    if directive.name == "if":
        pattern = variables.site.patterns.get(directive)
        captures = pattern is not None and bool(wanted & {*pattern.names, *"123456789"})
        return captures or any(_bears(each, wanted, variables) for each in directive.block or ())
    return directive.name in ("rewrite", "return", "break")


def _steers(directive: Directive, block: Any) -> bool:
    """An `if` that holds takes the request out of its location's try_files, and can have settings of its own."""
    own = (each.name for each in directive.block or ())
    return "try_files" in block.own or any(name == "error_page" or name.endswith("_pass") for name in own)


def _read_by(directive: Directive) -> tuple[str, ...]:
    if directive.name == "rewrite":
        is_redirect = directive.args[-1] in ("redirect", "permanent") or directive.args[1].startswith(
            ("http", "$scheme")
        )
        return () if is_redirect else directive.args[1:2]
    return directive.args[1:] if directive.name == "set" else directive.args


class _Ends:
    """Where each request's ways ended."""

    def __init__(self, size: int) -> None:
        self._ends: list[tuple[str, tuple[tuple[Doubt, object], ...]]] = [
            (write_route(()), ())
        ]  # route, forks
        self._end_of = np.zeros(size, np.int32)
        self._doubts: dict[str, int] = {}
        self._doubt_of = np.zeros(size, np.int32)
        self._ruled_out: list[Scope] = []
        self._keys: dict[str, tuple[list[pl.Series], Any]] = {}

    def rule_out(self, scope: Scope) -> None:
        self._ruled_out.append(scope)

    def doubt(self, scope: Scope, message: str, rows: Any = None) -> None:
        rows = scope.rows if rows is None else rows
        number = self._doubts.setdefault(message, len(self._doubts) + 1)
        self._doubt_of[rows[self._doubt_of[rows] == 0]] = number

    def is_in_doubt(self, scope: Scope) -> bool:
        return bool(self._doubt_of[scope.rows].all())

    def reach(self, scope: Scope) -> None:
        route, router_keys = (
            write_route(scope.uses),
            [name for name in scope.values if name.startswith(_CHANGING_KEY)],
        )
        earlier = self._end_of[scope.rows]
        if scope.forks and earlier.any():
            differs = np.array([each != route for each, _ in self._ends])[earlier]
            for name in router_keys:
                differs |= (self.keys(name, scope.rows) != scope.values[name]).fill_null(False).to_numpy()
            for end in np.unique(earlier[differs & (earlier > 0)]).tolist():
                pairs = zip(self._ends[end][1], scope.forks, strict=False)
                why = next((ours[0] for theirs, ours in pairs if theirs != ours), scope.forks[-1][0])
                self.doubt(scope, why.message, scope.rows[differs & (earlier == end)])
        self._end_of[scope.rows] = len(self._ends)
        self._ends.append((route, scope.forks))
        for name in router_keys:
            pieces, places = self._keys.setdefault(name, ([_UNKNOWN], np.zeros(len(self._end_of), np.uint32)))
            places[scope.rows] = np.arange(len(scope), dtype=np.uint32) + sum(map(len, pieces))
            pieces.append(scope.values[name])

    def keys(self, name: str, rows: Any = slice(None)) -> pl.Series:
        pieces, places = self._keys.get(name) or ([_UNKNOWN], np.zeros(len(self._end_of), np.uint32))
        return pl.concat(pieces, rechunk=True).gather(places[rows])

    def routes(self) -> pl.Series:
        for scope in self._ruled_out:
            self.doubt(scope, scope.forks[0][0].message, scope.rows[self._end_of[scope.rows] == 0])
        names = pl.Series([*(route for route, _ in self._ends), *map(write_route, self._doubts)])
        return names.gather(np.where(self._doubt_of, self._doubt_of + len(self._ends) - 1, self._end_of))


_UNKNOWN = pl.Series([None], dtype=pl.String)
_CHANGING_KEY = ("key True", "key False")


@dataclass(frozen=True, kw_only=True)
class Routed(Computed):
    """One part of what a router works out. `key` is how a report names it."""

    router: Router = field(compare=False, repr=False)
    digest: str
    part: str

    @property
    def is_named(self) -> bool:
        return self.part in (ROUTE, CLIENT)

    @property
    def log_formats(self) -> tuple[str, ...]:
        return self.router.log_formats

    def bind(self, catalog: Catalog, keys: list[tuple[str, ...]]) -> str:
        router, whole = self.router, f"\0{self.digest}"
        if whole not in catalog.made:
            columns = router.columns(catalog)
            inputs = tuple(columns.values()) or tuple(catalog.columns)[:1]
            catalog.made[whole] = Column(
                inputs, partial(router.route, list(columns), bool(catalog.layout.server)), True
            )
            catalog.made[f"{whole} {SECONDS}"] = Column((whole,), partial(_part, SECONDS), True)
        is_plain = (
            router.site.real_ips == {None} and router.variables.logs_peer and not router.variables.assumed
        )
        if (
            is_plain
            and router.keys.get(self.part) in _ADDRESS
            and catalog.columns.get("client") is catalog.made.get(PEER, 0)
        ):
            return "client"
        name = f"{whole} {self.part}\0{self.key}"
        catalog.made[name] = Column((whole,), partial(_part, self.part), True)
        return name


def _part(name: str, parts: pl.Series) -> pl.Series:
    return parts.struct.field(name)
