"""The JSON logs that are recognised by their fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import polars as pl

from rewound.traffic.formats.json_lines import JsonLines, objects_in, paths_in
from rewound.traffic.formats.layout import Column, Server
from rewound.traffic.formats.log_format import NGINX_TIMES, nginx_server
from rewound.traffic.names import client_columns, time_columns


@dataclass(frozen=True)
class JsonLog:
    """`names` are for --format, and the first is reported. A log has a time, a client and one of `signs`."""

    names: tuple[str, ...]
    signs: tuple[str, ...]
    server: Server


def _is_caddy_access(loggers: pl.Series, levels: pl.Series) -> pl.Series:
    return loggers.str.starts_with("http.log.access").fill_null(levels.is_null())


def _has_request(any_message: pl.Series, *of_request: pl.Series) -> pl.Series:
    """False for a message that has none of a request's fields."""
    return reduce(or_, (field.is_not_null() for field in of_request), any_message.is_null())


_CLOUDFLARE = Server(
    roles={
        "time": ["EdgeStartTimestamp"],
        "client": ["ClientIP"],
        "method": ["ClientRequestMethod"],
        "url": ["ClientRequestURI"],
        "path": ["ClientRequestPath"],
        "status": ["EdgeResponseStatus"],
        "bytes": ["EdgeResponseBytes"],
        "referer": ["ClientRequestReferer"],
        "user_agent": ["ClientRequestUserAgent"],
        "host": ["ClientRequestHost"],
    },
    marks="start",
    exact_format="set the Logpush job's timestamp_format to unixnano",
    note="A Logpush job with a sample rate below 1 leaves requests out, and a replay then finds too few denials.",
)

JSON_LOGS = (
    JsonLog(
        ("caddy",),
        ("logger",),
        Server(
            roles={
                "time": ["ts"],
                "client": ["request.client_ip", "request.remote_ip", "request.remote_addr"],
                "forwarded_for": ["request.headers.X-Forwarded-For"],
                "user": ["user_id"],
                "method": ["request.method"],
                "url": ["request.uri"],
                "status": ["status"],
                "bytes": ["size"],
                "referer": ["request.headers.Referer"],
                "user_agent": ["request.headers.User-Agent"],
                "host": ["request.host"],
            },
            marks="end",
            utc=True,
            durations={"duration": "s"},
            is_request=Column(("logger", "level"), _is_caddy_access),
        ),
    ),
    JsonLog(
        ("traefik-json", "traefik"),
        ("StartUTC", "StartLocal"),
        Server(
            roles={
                "time": ["StartUTC", "StartLocal"],
                "client": ["ClientHost", "ClientAddr"],
                "forwarded_for": ["request_X-Forwarded-For"],
                "user": ["ClientUsername"],
                "method": ["RequestMethod"],
                "url": ["RequestPath"],
                "status": ["DownstreamStatus"],
                "bytes": ["DownstreamContentSize"],
                "referer": ["request_Referer"],
                "user_agent": ["request_User-Agent"],
                "host": ["RequestHost"],
            },
            marks="start",
            durations={"Duration": "ns"},
            is_request=Column(("level", "ClientHost", "StartUTC", "StartLocal"), _has_request),
        ),
    ),
    JsonLog(("cloudflare",), ("EdgeStartTimestamp",), _CLOUDFLARE),
    JsonLog(
        ("cloudflare",),
        ("EdgeEndTimestamp",),
        replace(
            _CLOUDFLARE,
            roles={**_CLOUDFLARE.roles, "time": ["EdgeEndTimestamp"]},
            marks="end",
            exact_format="add EdgeStartTimestamp to the Logpush job's fields",
        ),
    ),
    JsonLog(
        ("google-cloud", "gcp", "gcloud"),
        ("httpRequest.remoteIp",),
        Server(
            roles={
                "time": ["timestamp"],
                "client": ["httpRequest.remoteIp"],
                "method": ["httpRequest.requestMethod"],
                "url": ["httpRequest.requestUrl"],
                "status": ["httpRequest.status"],
                "bytes": ["httpRequest.responseSize"],
                "referer": ["httpRequest.referer"],
                "user_agent": ["httpRequest.userAgent"],
            },
            marks="start",
            durations={"httpRequest.latency": None},
            is_request=Column(("logName", "httpRequest.remoteIp", "httpRequest.requestMethod"), _has_request),
            note="A backend service with a logging sample rate below 1 leaves requests out, and a replay then "
            "finds too few denials.",
        ),
    ),
)
PLAIN_NAMES = ("jsonl", "json", "ndjson", "json-lines")


def recognise_json(lines: Sequence[str], name: str | None) -> JsonLines | None:
    objects = list(objects_in(lines))
    if not objects:
        return None
    paths = paths_in(objects)
    fields = tuple(paths)
    nginx = JsonLog(("nginx-json",), tuple(NGINX_TIMES), nginx_server(list(fields)))
    for log in (*JSON_LOGS, nginx):
        if name in (None, *log.names) and any(sign in paths for sign in log.signs):
            columns = log.server.columns(fields)
            if "time" in columns and "client" in columns:
                needed = (*columns["time"].fields, *columns["client"].fields, *log.server.durations)
                telling = frozenset(needed).intersection(fields)
                return JsonLines(
                    name=log.names[0], fields=fields, paths=paths, telling=telling, server=log.server
                )
    if name not in (None, *PLAIN_NAMES):
        return None
    telling = frozenset([*time_columns(fields), *client_columns(fields)])
    return JsonLines(name="jsonl", fields=fields, paths=paths, telling=telling)
