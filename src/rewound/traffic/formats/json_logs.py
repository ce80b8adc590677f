"""The JSON logs that are recognised by their fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import polars as pl

from rewound.traffic.formats.json_lines import JsonLines, objects_in, paths_in
from rewound.traffic.formats.layout import Column, Server
from rewound.traffic.formats.log_format import NGINX_TIMES, nginx_server
from rewound.traffic.formats.w3c import CLOUDFRONT, IIS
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


def _is_envoy_http(methods: pl.Series) -> pl.Series:
    return (methods != "-").fill_null(False)


def _is_gateway_access(categories: pl.Series) -> pl.Series:
    return categories == "ApplicationGatewayAccessLog"


_ENVOY = Server(
    roles={
        "time": ["start_time"],
        "client_and_port": ["downstream_remote_address"],
        "forwarded_for": ["x_forwarded_for", "x-forwarded-for"],
        "method": ["method"],
        "url": ["path", "x-envoy-origin-path"],
        "status": ["response_code"],
        "bytes": ["bytes_sent"],
        "user_agent": ["user_agent", "user-agent"],
        "host": ["authority", ":authority"],
    },
    marks="start",
    durations={"duration": "ms"},
    is_request=Column(("method",), _is_envoy_http),
)
_GATEWAY = Server(
    roles={
        "time": ["timeStamp", "time", "timestamp"],
        "client": ["properties.clientIP"],
        "method": ["properties.httpMethod"],
        "url": ["properties.originalRequestUriWithArgs", "properties.requestUri"],
        "status": ["properties.httpStatus"],
        "bytes": ["properties.sentBytes"],
        "user_agent": ["properties.userAgent"],
        "host": ["properties.originalHost", "properties.host"],
    },
    # Microsoft does not say which end of a request the time marks, so it is taken as logged.
    marks="start",
    is_request=Column(("category",), _is_gateway_access),
    note="Application Gateway's times are taken as logged. If they mark the end of a request, pass "
    "--duration properties.timeTaken:s (:ms for v1).",
)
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
    JsonLog(("istio-json", "istio", "envoy"), ("response_flags",), _ENVOY),
    JsonLog(("azure-gateway",), ("properties.clientIP",), _GATEWAY),
    JsonLog(
        ("cloudfront",),
        ("timestamp(ms)",),
        replace(
            CLOUDFRONT, roles={**CLOUDFRONT.roles, "date": [], "time": ["timestamp(ms)"]}, time_unit="ms"
        ),
    ),
    JsonLog(
        ("cloudfront",),
        ("x-edge-location", "x-edge-request-id", "x-edge-result-type", "x-host-header", "time-to-first-byte"),
        replace(CLOUDFRONT, roles={**CLOUDFRONT.roles, "time": ["timestamp"]}),
    ),
    JsonLog(("iis",), ("s-sitename", "sc-win32-status"), IIS),
    JsonLog(
        ("alb",),
        ("request_creation_time",),
        Server(
            roles={
                "time": ["request_creation_time"],
                "client": ["client_ip"],
                "client_and_port": ["client:port", "client_port"],
                "method": ["request_verb"],
                "url": ["request_url"],
                "request": ["request", "request_line"],
                "status": ["elb_status_code"],
                "bytes": ["sent_bytes"],
                "user_agent": ["user_agent"],
                "host": ["domain_name"],
            },
            marks="start",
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
    # CloudFront's fields are chosen one by one. Of the logs with W3C's names, it alone counts in decimal seconds.
    in_seconds = "c-ip" in paths and any("." in str(each.get("time-taken")) for each in objects)
    if log := log_with(fields, name or ("cloudfront" if in_seconds else None), (*JSON_LOGS, nginx)):
        columns = log.server.columns(fields)
        needed = (*columns["time"].fields, *columns["client"].fields, *log.server.durations)
        telling = frozenset(needed).intersection(fields)
        return JsonLines(name=log.names[0], fields=fields, paths=paths, telling=telling, server=log.server)
    if name not in (None, *PLAIN_NAMES):
        return None
    telling = frozenset([*time_columns(fields), *client_columns(fields)])
    return JsonLines(name="jsonl", fields=fields, paths=paths, telling=telling)


def log_with(fields: Sequence[str], name: str | None, logs: Sequence[JsonLog] = JSON_LOGS) -> JsonLog | None:
    """The log whose fields these are. It keeps its meaning when it is exported as a table."""
    for log in logs:
        is_named = name in log.names or (name is None and any(sign in fields for sign in log.signs))
        if is_named and {"time", "client"} <= log.server.columns(fields).keys():
            gate = log.server.is_request
            is_gated = gate is None or any(each in fields for each in gate.fields)
            return log if is_gated else replace(log, server=replace(log.server, is_request=None))
    return None
