"""The values of nginx's variables for some requests. A value that cannot be known is null, and has a reason."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rewound.traffic.networks import network_of
from rewound.whatif.policies.nginx import logged
from rewound.whatif.policies.nginx.patterns import Pattern
from rewound.whatif.policies.nginx.site import VARIABLE, Block, Server, Site, variables_in
from rewound.whatif.policies.nginx.syntax import doubt
from rewound.whatif.policies.nginx.tables import Geo, Map

ROOT = "\0root"  # stands for the document root, wherever that is
_SYNONYMS = {"document_uri": "uri", "query_string": "args", "binary_remote_addr": "remote_addr"}
# The variables that each built-in one is worked out from.
_SOURCES = {
    "uri": ("request_uri",),
    "args": ("request_uri",),
    "is_args": ("args",),
    "request_filename": ("uri",),
    "fastcgi_script_name": ("uri",),
    "host": ("http_host",),
    "https": ("scheme",),
    "server_protocol": ("request",),
    "remote_addr": ("realip_remote_addr",),
}
_EMPTY_SO_FAR = re.compile(r"upstream_\w+|sent_(?:http|trailer)_\w+|request_body")
_OF_THE_SITE = ("host", "http_host", "scheme", "https", "server_port", "http_x_forwarded_proto")


class Doubt(NamedTuple):
    message: str
    is_of_site: bool = False  # it concerns only which site the request was sent to


class Variables:
    """How a configuration's variables depend on each other, and on the log."""

    def __init__(self, site: Site, assumed: Mapping[str, str], writer: Site | None) -> None:
        self.site, self.assumed = site, assumed
        # The log's $remote_addr is already the one that the configuration in force made of it.
        before = (writer or site).real_ips
        self.logs_peer = before == {None} or before == site.real_ips
        self.logs_client = writer is not None and before == site.real_ips
        self.of_maps = {
            name: own for own, table in site.tables.items() if isinstance(table, Map)
            for pattern in table.patterns.values() for name in pattern.names
        }  # fmt: skip
        self._changing = {"uri", "args", "server_port", "scheme", *site.assigned, *"123456789"}
        self._changing |= {"server_name"} if len(site.servers) > 1 else set()
        self._changing |= {"remote_addr"} if len(site.real_ips) > 1 else set()
        self._changing |= (
            {"request_method"} if any("error_page" in each.settings for each in site.blocks) else set()
        )
        self._fixed: dict[str, bool] = {}

    def sources(self, name: str) -> list[str]:
        if name in self.assumed:
            return variables_in(self.assumed[name])
        if table := self.site.tables.get(name):
            if isinstance(table, Geo):
                return [*variables_in(table.source), *["http_x_forwarded_for"] * bool(table.forwarders)]
            own = {*"123456789", *(name for pattern in table.patterns.values() for name in pattern.names)}
            return [
                *variables_in(table.source),
                *(each for each in variables_in(*table.values) if each not in own),
            ]
        if name.startswith(("arg_", "cookie_")):
            return ["args" if name.startswith("arg_") else "http_cookie"]
        headers = [each[1] for each in self.site.real_ips if each and name == "remote_addr"]
        return [*_SOURCES.get(name, ()), *headers, *([_SYNONYMS[name]] if name in _SYNONYMS else [])]

    def closure(self, names: Iterable[str]) -> set[str]:
        found, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self.sources(name)
        return found

    def is_fixed(self, name: str) -> bool:
        """Whether its value is the same wherever in the configuration a request is."""
        if name not in self._fixed:
            self._fixed[name] = not self.closure([name]) & self._changing
        return self._fixed[name]


@dataclass
class Batch:
    """What all scopes of one batch of requests share."""

    variables: Variables
    columns: Mapping[str, pl.Series]  # by variable, as logged
    in_log: bool
    size: int
    known: dict[Any, pl.Series] = field(default_factory=dict)  # for all of its requests
    reasons: dict[str, str] = field(default_factory=dict)  # the variable that each unknown one lacks

    def once(self, name: object, make: Callable[[], pl.Series]) -> pl.Series:
        if name not in self.known:
            self.known[name] = make()
        return self.known[name]

    def logged(self, name: str) -> pl.Series:
        if name not in self.columns:
            return pl.Series([None], dtype=pl.String).new_from_index(0, self.size)
        if name == "remote_addr" and self.in_log:  # which has no escapes
            return self.columns[name]
        return self.once(("logged", name), lambda: logged.as_sent(self.columns[name], in_log=self.in_log))

    def key(self, text: str) -> pl.Series:
        """For a key whose variables are all fixed."""
        return self.once(("key", text), lambda: self.everything().expand(text))

    def is_always_given(self, text: str) -> bool:
        return bool(
            self.once(("given", text), lambda: pl.Series([(self.key(text) != "").all(ignore_nulls=False)]))[0]
        )

    def everything(self) -> "Scope":
        return Scope(self, np.arange(self.size))


@dataclass
class Scope:
    """Requests that have come the same way so far."""

    batch: Batch
    rows: NDArray[np.intp]
    server: Server | None = None
    values: dict[str, pl.Series] = field(
        default_factory=dict
    )  # those that can change, once set or worked out
    captures: tuple[Pattern, pl.Series] | None = None
    has_captures: bool = True  # false once a map may have replaced them
    forks: tuple[tuple[Doubt, object], ...] = ()  # each open question on the way, and the answer being tried
    uses: tuple[int, ...] = ()
    settled: frozenset[bool] = frozenset()  # by `holds`: nginx applies each kind of limit once
    redirects: int = 0
    is_internal: bool = False
    is_rewritten: bool = False
    is_error: bool = False
    is_get: bool = False  # an error_page has changed its method
    _pending: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, mask: NDArray[np.bool_], fork: tuple[Doubt, object] | None = None) -> list["Scope"]:
        """The scope of the requests that the mask holds, if there are any."""
        if not (count := np.count_nonzero(mask)):
            return []
        forks = (*self.forks, fork) if fork else self.forks
        if count == len(self):
            return [replace(self, values=dict(self.values), forks=forks)]
        picks = np.flatnonzero(mask)
        chosen = pl.Series(picks.astype(np.uint32))
        values = {name: each.gather(chosen) for name, each in self.values.items()}
        captures = self.captures and (self.captures[0], self.captures[1].gather(chosen))
        return [replace(self, rows=self.rows[picks], values=values, captures=captures, forks=forks)]

    def split(self, holds: pl.Series, why: Callable[[], Doubt]) -> tuple[list["Scope"], list["Scope"]]:
        """Those for which it holds, and those for which it does not. Where that is unknown, both are tried."""
        yes, no = self.where(holds.fill_null(False).to_numpy()), self.where(~holds.fill_null(True).to_numpy())
        if holds.has_nulls():
            unknown, reason = holds.is_null().to_numpy(), why()
            yes += self.where(unknown, (reason, True))
            no += self.where(unknown, (reason, False))
        return yes, no

    def of_batch(self, values: pl.Series) -> pl.Series:
        return values if len(self) == self.batch.size else values.gather(self.rows)

    def constant(self, value: str | bool | None, kind: type[pl.DataType] = pl.String) -> pl.Series:
        return pl.Series([value], dtype=kind).new_from_index(0, len(self))

    def capture(self, pattern: Pattern, texts: pl.Series, wanted: set[str]) -> None:
        self.captures, self.has_captures = (pattern, texts), True
        self.values |= {
            name: pattern.group(texts, number) for name, number in pattern.names.items() if name in wanted
        }

    def expand(self, text: str) -> pl.Series:
        pieces: list[pl.Series | str] = []
        end = 0
        for found in VARIABLE.finditer(text):
            name = (found[1] or found[2] or found[3]).lower()
            # As bytes an address has a fixed length, so what follows it cannot run into it.
            pieces += [
                text[end : found.start()],
                self[name],
                "\0" * (name == "binary_remote_addr" and found[0] != text),
            ]
            end = found.end()
        first, *rest = [each for each in (*pieces, text[end:]) if not isinstance(each, str) or each] or [""]
        joined = self.constant(first) if isinstance(first, str) else first
        for piece in rest:
            joined = joined + piece
        return joined

    def why(self, place: str, *texts: str) -> Doubt:
        """Why one of the texts cannot be expanded."""
        name = self._lacking(variables_in(*texts))
        if name.isdigit():
            return Doubt(
                doubt(place, f"${name} may come from a map's regular expression", "use a named capture")
            )
        assume = f"--assume '${name}={'SECONDS' if name == 'request_time' else 'VALUE'}'"
        if code := self.batch.variables.site.set_by_code.get(name):
            return Doubt(doubt(code.place, f"{code.name} works ${name} out", f"log it, or pass {assume}"))
        remedy = f"add it to the log_format, or pass {assume}"
        return Doubt(doubt(place, f"it needs ${name}, which the log lacks", remedy), name in _OF_THE_SITE)

    def _lacking(self, names: Iterable[str]) -> str:
        name = next((name for name in names if self[name].has_nulls()), "request_uri")
        return self.batch.reasons.get(name, name)

    def assign(self, name: str, text: str) -> None:
        name, values = _SYNONYMS.get(name, name), self.expand(text)
        if values.has_nulls():
            self.batch.reasons[name] = self._lacking(variables_in(text))
        self.values[name] = values

    def __getitem__(self, name: str) -> pl.Series:
        variables = self.batch.variables
        if name in _SYNONYMS and name not in variables.assumed:
            values = self[_SYNONYMS[name]]
            self.batch.reasons[name] = self.batch.reasons.get(_SYNONYMS[name], _SYNONYMS[name])
            return values
        if name in self.values:
            return self.values[name]
        if name in self._pending:  # it depends on itself, which nginx takes for empty
            return self.constant("")
        table = variables.site.tables.get(name)
        if isinstance(table, Map) and table.patterns:
            self.captures, self.has_captures = None, False
        if variables.is_fixed(name):
            whole = (
                replace(self.batch.everything(), _pending=self._pending)
                if name not in self.batch.known
                else self
            )
            return self.of_batch(self.batch.once(name, lambda: whole._work_out(name)))
        values = self._work_out(name)
        if table and not (isinstance(table, Map) and table.is_volatile):
            self.values[name] = values
        return values

    def _work_out(self, name: str) -> pl.Series:
        before, self._pending = self._pending, (*self._pending, name)
        values = self._value(name)
        is_unexplained = values.has_nulls() and name not in ("uri", "args", "host", "remote_addr")
        sources = self.batch.variables.sources(name) if is_unexplained else ()
        if lacking := [each for each in sources if self[each].has_nulls()]:
            self.batch.reasons[name] = self._lacking(lacking)
        self._pending = before
        return values

    def _value(self, name: str) -> pl.Series:
        batch, site = self.batch, self.batch.variables.site
        if name in batch.variables.assumed:
            return self.expand(batch.variables.assumed[name])
        if table := site.tables.get(name):
            return self._mapped(table) if isinstance(table, Map) else self._located(table)
        if name.isdigit():
            if self.captures:
                return self.captures[0].group(self.captures[1], int(name))
            return self.constant("" if self.has_captures else None)
        if name in batch.variables.of_maps and name not in batch.columns:
            return self.constant(None)
        if name not in site.set_by_code and (
            name in site.assigned - {"args"} or _EMPTY_SO_FAR.fullmatch(name)
        ):
            return self.constant("")
        if (built_in := self._built_in(name)) is not None:
            return built_in
        return self.of_batch(batch.logged(name))

    def _built_in(self, name: str) -> pl.Series | None:
        batch, site = self.batch, self.batch.variables.site
        match name:
            case "request_uri":
                return logged.without_origin(self.of_batch(batch.logged(name)))
            case "uri" | "args":
                batch.reasons.setdefault(name, "request_uri")
                return self.of_batch(batch.once(name, lambda: _of_target(name, batch.everything(), site)))
            case "is_args":
                return self["args"].str.slice(0, 1).str.replace("(?s).", "?")
            case "document_root" | "realpath_root":
                return self.constant(ROOT)
            case "request_filename":
                return ROOT + self["uri"]
            case "fastcgi_script_name":
                return self["uri"]
            case "host":
                return logged.host_of(
                    self.of_batch(batch.logged("host" if "host" in batch.columns else "http_host"))
                )
            case "remote_addr":
                return self.client(self.server or site.servers[0])
            case "realip_remote_addr":
                return self._peer()
            case "server_name":
                return self.constant((self.server or site.servers[0]).first_name)
        if name in batch.columns:
            return None
        if name in ("scheme", "server_port") and self.server:
            own = [
                each for each in site.sockets if self.server in map(site.servers.__getitem__, each.servers)
            ]
            values = {each.scheme if name == "scheme" else each.port for each in own}
            if len(values) > 1 and name == "scheme":
                schemes = {each.port: each.scheme for each in own}
                return self["server_port"].replace_strict(schemes, default=None, return_dtype=pl.String)
            return self.constant(values.pop() if len(values) == 1 else None)
        if name == "https":
            return self["scheme"].replace({"https": "on", "http": ""})
        if name == "server_protocol":
            return self["request"].str.extract(r" (HTTP/\S+)$")
        if name.startswith(("arg_", "cookie_")):
            kind, _, own_name = name.partition("_")
            texts = self["args" if kind == "arg" else "http_cookie"]
            pattern = "(?i)(?:^|&){}=([^&]*)" if kind == "arg" else "(?i)(?:^|[;,] *){} *= *([^;]*)"
            return texts.str.extract(pattern.format(own_name)).fill_null(texts.str.slice(0, 0))
        return None

    def _peer(self) -> pl.Series:
        batch = self.batch
        if "realip_remote_addr" in batch.variables.assumed:
            return self.expand(batch.variables.assumed["realip_remote_addr"])
        if "realip_remote_addr" in batch.columns:
            return network_of(self.of_batch(batch.logged("realip_remote_addr")), 32, 128)
        if batch.variables.logs_peer:
            return self.of_batch(batch.logged("remote_addr"))
        batch.reasons["remote_addr"] = "realip_remote_addr"
        return self.constant(None)

    def client(self, block: Block) -> pl.Series:
        """`$remote_addr` under the block's `real_ip` settings."""
        peers, real_ip, batch = self._peer(), block.real_ip, self.batch
        if real_ip is None:
            return peers
        clients = batch.variables.site.forwarders[real_ip].clients(peers, self[real_ip[1]])
        if batch.variables.logs_client and "realip_remote_addr" not in batch.columns:
            return clients.fill_null(peers)  # the same settings change the address no further
        if clients.null_count() > peers.null_count():
            batch.reasons["remote_addr"] = real_ip[1]
        return clients

    def _located(self, geo: Geo) -> pl.Series:
        addresses = self.expand(geo.source)
        if geo.forwarders:
            addresses = geo.forwarders.clients(addresses, self["http_x_forwarded_for"])
        return _unless_unknown(geo.find(addresses), addresses, geo.values)

    def _mapped(self, table: Map) -> pl.Series:
        sources = self.expand(table.source)
        entries = table.entries(sources)
        values = pl.Series(table.values).gather(entries)
        for entry in np.flatnonzero(np.bincount(entries)).tolist():
            if VARIABLE.search(text := table.values[entry]):
                own = replace(self, values=dict(self.values))
                if pattern := table.patterns.get(entry):
                    own.capture(pattern, sources, set(pattern.names))
                values = own.expand(text).zip_with(pl.Series(entries == entry), values)
        return _unless_unknown(values, sources, table.values)


def _unless_unknown(values: pl.Series, sources: pl.Series, possible: list[str]) -> pl.Series:
    return values.set(sources.is_null(), None) if sources.has_nulls() and len(set(possible)) > 1 else values


def _of_target(name: str, scope: Scope, site: Site) -> pl.Series:
    batch = scope.batch
    if name == "uri" and "request_uri" in batch.columns and "request_uri" not in batch.variables.assumed:
        return logged.normal_uris(batch.columns["request_uri"], site.merges_slashes, in_log=batch.in_log)
    targets = scope["request_uri"]
    if name == "uri":
        return logged.normal_uris(targets, site.merges_slashes, in_log=False)
    return targets.str.extract(r"^[^?#]*\?([^#]*)").fill_null(targets.str.slice(0, 0))
