"""The text logs that are recognised by the look of their lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import polars as pl

from rewound.traffic.formats.layout import Column, Server, is_chatter
from rewound.traffic.formats.log_format import APACHE_EXACT, NGINX_EXACT, ROLES, nginx_slots, template
from rewound.traffic.formats.template import Template

_SAMPLE_LINES = 24
_MOST_LINES = 240


@dataclass(frozen=True)
class TextLog:
    """`names` are for --format, and the first is reported. `fields` is written as for nginx."""

    names: tuple[str, ...]
    look: str
    fields: str
    server: Server


def _roles(time: str, **more: list[str]) -> dict[str, list[str]]:
    return {**ROLES, "time": [time], **more}


def _is_http(requests: pl.Series) -> pl.Series:
    return requests != "- - -"


def _is_haproxy_http(frontends: pl.Series, timers: pl.Series) -> pl.Series:
    """Neither a failed handshake, which follows `frontend/listener:`, nor a TCP connection with three timers."""
    return ~(frontends.str.ends_with(":") | (timers.str.count_matches("/", literal=True) == 2))


_ADDRESS = r"[\w.:%\[\]-]+"
_PREFIX = rf'(?:"[^"]*" (?:{_ADDRESS} )?|{_ADDRESS}(?:(?:, ?{_ADDRESS})+(?: {_ADDRESS})?)? )(?:- [^\[]*|[^ ]+ [^ ]+ )'
_TIME = r"\[\d\d?/\w{3}/\d{4}:[^\]]+\]"
_COMBINED_TAIL = r' "[^"]*" \S+ \S+ "[^"]*" "[^"]*"'
_ISO = r"\d{4}-\d\d-\d\dT[\d:.]+Z"
_REQUEST = '[$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent"'
_UPSTREAM = "$upstream_addr $upstream_response_length $upstream_response_time $upstream_status"
_ENVOY_TAIL = (
    '$bytes_received $bytes_sent $duration $upstream_service_time "$http_x_forwarded_for" "$http_user_agent" '
    '"$request_id" "$host" "$upstream_host"'
)
_ELB = (
    "$time $elb $remote_addr_port $target $request_processing_time $target_processing_time "
    '$response_processing_time $status $target_status $received_bytes $bytes_sent "$request" "$http_user_agent" '
    "$ssl_cipher $ssl_protocol"
)
_COMBINED = Server(roles=_roles("time_local"), marks="either", exact_format=NGINX_EXACT)
_APACHE = replace(_COMBINED, marks="start", exact_format=APACHE_EXACT)
_INGRESS = Server(
    roles=_roles("time_local"),
    marks="end",
    durations={"request_time": "s"},
    exact_format="add $msec to log-format-upstream in the controller's ConfigMap, and pass it as --log-format",
)
_ENVOY = Server(
    roles=_roles("time_iso8601"),
    marks="start",
    durations={"duration": "ms"},
    is_request=Column(("request",), _is_http),
    chatter=rf"^{_ISO}\t[a-z]+\t",
)
_COMBINED_LOG = TextLog(
    ("combined", "common", "clf", "gunicorn"),
    _PREFIX + _TIME,
    f'$_prefix {_REQUEST} "$http_x_forwarded_for"',
    _COMBINED,
)

# A layout comes before those that it extends.
TEXT_LOGS = (
    TextLog(
        ("ingress-nginx",),
        rf"{_PREFIX}{_TIME}{_COMBINED_TAIL} \d+ [\d.]+ \[[^\]]*\] \[",
        f"$_prefix {_REQUEST} $request_length $request_time [$proxy_upstream_name] "
        f"[$proxy_alternative_upstream_name] {_UPSTREAM} $req_id",
        _INGRESS,
    ),
    TextLog(
        ("ingress-nginx",),
        rf"\S+ - \[[^\]]*\] - \S+ {_TIME}{_COMBINED_TAIL} \d+ [\d.]+ \[",
        f"$remote_addr - [$the_real_ip] - $remote_user {_REQUEST} $request_length $request_time "
        "[$proxy_upstream_name]",
        _INGRESS,
    ),
    TextLog(
        ("traefik",),
        rf'{_PREFIX}{_TIME}{_COMBINED_TAIL} \d+ ["-].* \d+ms$',
        f'$_prefix {_REQUEST} $request_count "$router" "$server_url" $duration',
        Server(
            roles=_roles("time_local"),
            marks="start",
            durations={"duration": None},
            exact_format="set accessLog.format to json in Traefik's configuration",
        ),
    ),
    TextLog(
        ("vhost", "vhost-combined", "apache-vhost", "apache"),
        rf"(?:[\w.-]*[A-Za-z_][\w.-]*|[\w.:\[\]-]+:\d+)(?<![,:]) (?!- ){_PREFIX}{_TIME}",
        f"$server_name $_prefix {_REQUEST}",
        _APACHE,
    ),
    _COMBINED_LOG,
    replace(_COMBINED_LOG, names=("nginx",), server=replace(_COMBINED, marks="end")),
    replace(_COMBINED_LOG, names=("apache",), server=_APACHE),
    TextLog(
        ("alb", "aws-alb"),
        rf"[a-z0-9]+ {_ISO} \S+ \S+:\d+ \S+ -?[\d.]+ ",
        f'$type {_ELB} $target_group_arn "$trace_id" "$host" "$chosen_cert_arn" $matched_rule_priority '
        '$request_creation_time "$actions_executed" "$redirect_url" "$error_reason"',
        Server(
            roles={**ROLES, "time": ["request_creation_time", "time"]},
            marks="start",
            chatter="^Enable (?:Access|Connection)Log for ELB",
        ),
    ),
    TextLog(
        ("elb", "aws-elb", "classic-elb"),
        rf"{_ISO} \S+ \S+:\d+ \S+ -?[\d.]+ ",
        _ELB,
        Server(roles=_roles("time"), marks="start", chatter="^Enable AccessLog for ELB"),
    ),
    TextLog(
        ("istio", "envoy"),
        rf'\[{_ISO}\] "[^"]*" \d+ \S+ \S+ \S+ "[^"]*" \d+ \d+ ',
        '[$time_iso8601] "$request" $status $response_flags $response_code_details $termination_details '
        f'"$failure_reason" {_ENVOY_TAIL} $upstream_cluster $upstream_local_address $downstream_local_address '
        "$remote_addr_port $requested_server_name $route_name",
        _ENVOY,
    ),
    TextLog(
        ("envoy",),
        rf'\[{_ISO}\] "[^"]*" \d+ \S+ \d+ \d+ ',
        f'[$time_iso8601] "$request" $status $response_flags {_ENVOY_TAIL}',
        _ENVOY,
    ),
    TextLog(
        ("haproxy",),
        rf"\S+:\d+ {_TIME} \S+ \S+ [-+\d]+(?:/[-+\d]+){{4}} ",
        '$remote_addr_port [$time_local] $frontend $backend $timers $status $bytes_sent $_counters "$request"',
        Server(
            roles=_roles("time_local"),
            marks="start",
            is_request=Column(("frontend", "timers"), _is_haproxy_http),
            chatter=r"(?:^|haproxy\[\d+\]: +)(?:\[(?:NOTICE|WARNING|ALERT)\]|(?:Proxy|Server|Stopping|backend) )"
            r"|haproxy\[\d+\]: +[A-Za-z]+ ",
        ),
    ),
)

# What a collector puts before each line, and the same as fields.
_WRAPPERS = (
    (r"(?:<\d+>)?(?:\w{3} [ \d]\d [\d:.]+|\d{4}-\d\d-\d\dT\S+) (?:\S+ )?[^\s:]+: ", "$_wrapper: "),
    (r"<\d+>1 (?:\S+ ){4}- - ", "$_wrapper - - "),
    (r"\d{4}-\d\d-\d\dT\S+ std(?:out|err) F ", "$_wrapper F "),
    (r"[\w.-]+ +\| ", "$_wrapper| "),
    (rf"{_ISO} (?=\S+ - |\[)", "$_wrapper "),
)


def recognise_text_log(lines: Sequence[str], name: str | None) -> Template | None:
    """The layout that the lines have. A `name` narrows the choice, and is believed even if none fits."""
    logs = [(index, log) for index, log in enumerate(TEXT_LOGS) if name is None or name in log.names]
    if not logs:
        return None
    telling = (line.lstrip("\0 \t")[:8192] for line in lines if not is_chatter(line))
    first = islice(telling, _MOST_LINES)
    while sample := list(islice(first, _SAMPLE_LINES)):
        for wrapper, fields in (("", ""), *_WRAPPERS):
            inner = [found.string[found.end() :] for found in _matches(wrapper, sample)]
            counts = [len(_matches(log.look, inner)) for _, log in logs]
            for (index, _), count in zip(logs, counts, strict=True):
                if count * 2 > max(counts):
                    return _layout(index, fields)
    return _layout(logs[-1][0], "") if name else None


def _matches(pattern: str, lines: list[str]) -> list[re.Match[str]]:
    return list(filter(None, map(re.compile(pattern).match, lines))) if lines else []


@cache
def _layout(index: int, wrapper: str) -> Template:
    log = TEXT_LOGS[index]
    return template(log.names[0], nginx_slots(wrapper + log.fields), log.server)
