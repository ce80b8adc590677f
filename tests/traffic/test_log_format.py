import contextlib
import http.client
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewound import ReplayRefusedError
from rewound.traffic import read_traffic
from rewound.traffic.formats.log_format import APACHE_EXACT, NGINX_EXACT, parse_log_format
from tests.support import free_port, require, serving
from tests.traffic.reading import combined, keys, refusal, requests

TIMED = '192.0.2.7 "GET /a?b HTTP/1.1" "k 1" 1717236002.001 1.500'
LOCAL = '192.0.2.7 - ann [01/Jun/2024:10:00:02 +0000] "GET /a?b HTTP/1.1" 200 12'


@pytest.mark.parametrize(
    "pasted",
    [
        '$remote_addr "$request" "$http_x_api_key" $msec $request_time',
        """'$remote_addr "$request" "$http_x_api_key" $msec $request_time'""",
        """main '$remote_addr "$request" "$http_x_api_key" $msec $request_time';""",
        """  log_format  main escape=default '$remote_addr "$request" '  # it's the client
                 '"$http_x_api_key" ${msec} '
                 '$request_time';\r\n""",
        r'log_format main "$remote_addr \"$request\" \"$http_x_api_key\" $msec $request_time";',
    ],
)
def test_an_nginx_format_reads_however_it_was_pasted(read, pasted):
    arrivals = read(TIMED, log_format=pasted, key="client,http_x_api_key", where="path = '/a'")
    assert requests(arrivals) == [("192.0.2.7,k 1", 501)]
    reading = arrivals.reading
    assert (reading.resolution_ms, reading.subtracted_duration, reading.exact_format_hint) == (1, True, None)


@pytest.mark.parametrize(
    "pasted",
    [
        '%h %l %u %t "%r" %>s %b',
        r"%h %l %u %t \"%r\" %>s %b",
        r'"%h %l %u %t \"%r\" %>s %b" common',
        'LogFormat "%h %l %u \\\n%t \\"%r\\" %>s %b" common',
        r'CustomLog logs/access_log "%a %l %u %t \"%m %U%q %H\" %!200,304s %B"',
        "common",
    ],
)
def test_an_apache_format_reads_however_it_was_pasted(read, pasted):
    arrivals = read(LOCAL, log_format=pasted, key="client,user", where="path = '/a' AND status = 200")
    assert requests(arrivals) == [("192.0.2.7,ann", 2000)]


@pytest.mark.parametrize(
    ("log_format", "line", "client", "arrival"),
    [
        ("%h %t %D", "c [01/Jun/2024:10:00:02 +0000] 1500000", "c", 2000),
        ("%h %{end:msec}t %D", "c 1717236002001 1500000", "c", 501),
        ("%h %{end:usec}t %{ms}T", "c 1717236002001999 1500", "c", 501),
        ("%h %{sec}t.%{msec_frac}t", "c 1717236002.001", "c", 2001),
        ("%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t %h", "01/Jun/2024 12:00:02.001 +0200 c", "c", 2001),
        (
            "[%{%F %T}t] 100%% %{X-Forwarded-For}i",
            "[2024-06-01 10:00:02] 100% 192.0.2.7, 10.0.0.1",
            "192.0.2.7",
            2000,
        ),
        ("$time_local $request $remote_addr", "01/Jun/2024:10:00:02 +0000 GET / HTTP/1.1 c", "c", 2000),
        (
            "$remote_addr:$remote_port $time_iso8601",
            "2001:db8::7:443 2024-06-01T12:00:02+02:00",
            "2001:db8::7",
            2000,
        ),
        ("$http_x_forwarded_for $msec", "192.0.2.7, 10.0.0.1 1717236002.001", "192.0.2.7", 2001),
        ("$remote_addr $upstream_status $msec", "c 502, ééé : 200 1717236002.001", "c", 2001),
        (r"ip=$remote_addr\tt=$msec\trt=$request_time", "ip=c\tt=1717236002.001\trt=-", "c", 2001),
        ("$remote_addr → $msec", "c → 1717236002.001 and more", "c", 2001),
        (
            """log_format j escape=json '{"ua":"$http_user_agent",' '"ip":"$remote_addr","t":$msec}';""",
            r'{"ua":"\",\"ip\":\"x","ip":"c","t":1717236002.001}',
            "c",
            2001,
        ),
    ],
)
def test_times_and_clients_come_from_wherever_the_format_puts_them(read, log_format, line, client, arrival):
    assert requests(read(line, log_format=log_format)) == [(client, arrival)]


def test_variables_that_touch_are_split_at_the_path(read):
    log_format = "$remote_addr $scheme://$host$uri$is_args$args $msec"
    line = "c https://shop.example/a?b=1 1717236002.001"
    assert keys(read(line, log_format=log_format, key="host,path")) == ["shop.example,/a"]


def test_the_format_that_is_suggested_for_apache_is_exact(read):
    arrivals = read(combined()[:-1] + " 1717236000123\n", log_format=APACHE_EXACT)
    assert requests(arrivals) == [("10.0.0.1", 123)]
    assert arrivals.reading.exact_format_hint is None


@pytest.mark.parametrize(
    ("log_format", "advice"),
    [
        (' -  [] ""', "single quotes"),
        ("$remote_addr $status", "has no time"),
        ("log_format main '$remote_addr $msec", "quote"),
        ("log_format a '$remote_addr $msec'; log_format b '$msec';", "several directives"),
        ("$remote_addr $http_user_agent $msec", "quote it"),
        ("$msec " * 300, "256 fields"),
    ],
)
def test_a_format_that_cannot_work_says_why(saved, log_format, advice):
    assert advice in refusal(saved(TIMED), "usage", log_format=log_format)


def test_the_format_of_another_log_is_refused(saved):
    message = refusal(saved(combined() * 5), "too-many-bad-lines", log_format="$remote_addr $status $msec")
    assert "5 of 5 lines" in message


def test_a_real_nginx_log_gives_the_time_at_which_each_request_was_sent(tmp_path):
    port, log = free_port(), tmp_path / "access.log"
    temporary = "".join(
        f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ {temporary} {NGINX_EXACT} "
        "limit_req_zone $binary_remote_addr zone=z:1m rate=2r/s; "
        f"server {{ listen 127.0.0.1:{port}; access_log {log} timed; limit_req zone=z burst=5; root {tmp_path}; }} }}"
    )
    command = [require("nginx"), "-p", tmp_path, "-e", tmp_path / "error.log", "-c", tmp_path / "nginx.conf"]
    sent = []
    with serving(command, port), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
        for _ in range(2):
            sent.append(time.time() * 1000)
            client.request("GET", "/pid?x=1", headers={"User-Agent": 'say "hi"'})
            client.getresponse().read()
    arrivals = read_traffic(log, log_format=NGINX_EXACT, key="client,user_agent", where="path = '/pid'")
    assert keys(arrivals) == ['127.0.0.1,say "hi"'] * 2
    # The second was held for half a second, and logged only then.
    logged = read_traffic(log, log_format=NGINX_EXACT, duration="none")
    assert logged.at[1] - logged.at[0] > 450
    assert sent[1] - 5 <= arrivals.at[1] < logged.at[1]
    assert len(read_traffic(log)) == 2


VOCABULARY = r"""$remote_addr $remote_port $msec $time_local $time_iso8601 $request $request_time $uri $args $status
    $http_user_agent $upstream_addr $time $client $_ ${msec} ${ $ %h %t %r %>s %D %U %q %% % %{ } %{sec}t %{msec}t
    %{msec_frac}t %{end:%T}t %{%Y-%m-%d}t %{%Q}t %{%H:%M}t %{%}t %{}i %{*}i %{^x$}e %^ti log_format LogFormat main
    escape=json ' " \ ; # [ ] : / . - é"""
WORDS = [*VOCABULARY.split(), *" " * 12, "\n", "\t", "\0", "\udcff"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join), st.sampled_from([None, "path", "none"]))
def test_any_format_reads_or_is_refused(tmp_path_factory, log_format, key):
    log = tmp_path_factory.getbasetemp() / "fuzzed.log"
    log.write_text(f"{TIMED}\n{LOCAL}\n1717236002.001 é\n", encoding="utf-8")
    try:
        arrivals = read_traffic(log, log_format=log_format, key=key, max_bad_lines="100%")
    except ReplayRefusedError as error:
        assert error.message
    else:
        assert len(arrivals) + arrivals.reading.skipped_lines == 3


VALUE = st.text("abcé019._/=", min_size=1, max_size=8)
GAP = st.sampled_from([" ", "|", "\t", ' "', '" ', '" "', " - ", " [", "] ", ", ", ";;"])


@settings(max_examples=100)
@given(st.lists(st.tuples(VALUE, GAP), min_size=1, max_size=6), st.data())
def test_the_fields_of_a_line_written_by_a_format_are_read_back(fields, data):
    log_format = "".join(f"${{v{n}}}{gap}" for n, (_, gap) in enumerate(fields)) + "$msec"
    line = "".join(value + gap for value, gap in fields) + "1.5\n"
    values = {f"v{n}": value for n, (value, _) in enumerate(fields)} | {"msec": "1.5"}
    wanted = data.draw(st.lists(st.sampled_from(list(values)), min_size=1, unique=True))
    parsed = parse_log_format(log_format).parse(line.encode(), wanted)
    assert parsed.row(0, named=True) == {name: values[name] for name in wanted}
