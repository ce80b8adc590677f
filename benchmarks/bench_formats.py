"""Reading speed: each format against the combined log, and shapes of traffic that could be a cliff."""

import gzip
import shutil
from functools import cache, partial

import polars as pl

from benchmarks import logs
from benchmarks.harness import DATA, costs, heading, process, race, row
from rewound.traffic import Selection, open_traffic, read_traffic

SIZE = 150_000_000
MOST_ROWS = 1_500_000
REQUEST = '"{method} {path} HTTP/1.1"'
URL = "https://www.example.com:443{path}"
ELB = '{client}:{port} 10.0.1.7:80 0.000 {seconds} 0.000 {status} {status} 412 {bytes} "{method} ' + URL
ELB += ' HTTP/1.1" "{agent}" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2'
COLUMNS = "time,client,method,path,status,bytes,referer,agent\n"
# Name: (line, header).
FORMATS = {
    "vhost": ("www.example.com:443 " + logs.COMBINED, ""),
    "ingress-nginx": (
        logs.COMBINED + " 412 {seconds} [shop-web-8080] [] 10.0.1.7:8080 {bytes} {seconds} {status} {id}",
        "",
    ),
    "traefik": (logs.COMBINED + ' {port} "shop@docker" "http://10.0.1.7:80" {took}ms', ""),
    "alb": (
        "https {iso_us} app/shop/50dc6c495c0c9188 " + ELB + " arn:aws:elasticloadbalancing:eu-west-1:"
        '123456789012:targetgroup/shop/73e2d6bc24d8a067 "Root=1-{id}" "www.example.com" "session-reused" 0 '
        '{iso_us} "forward" "-" "-" "10.0.1.7:80" "{status}" "-" "-"',
        "",
    ),
    "elb": ("{iso_us} shop " + ELB, ""),
    "cloudfront": (
        "{date}\t{clock}\tFRA2-C1\t{bytes}\t{client}\t{method}\td1.cloudfront.net\t{path}\t{status}\t{referer}\t"
        "{plus_agent}\t-\t-\tHit\t{id}\twww.example.com\thttps\t412\t{seconds}\t-\tTLSv1.3",
        "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem "
        "sc-status cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id "
        "x-host-header cs-protocol cs-bytes time-taken x-forwarded-for ssl-protocol\n",
    ),
    "iis": (
        "{date} {clock} 10.0.1.7 {method} {path} - 443 - {client} {plus_agent} {referer} {status} 0 0 {took}",
        "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) "
        "cs(Referer) sc-status sc-substatus sc-win32-status time-taken\n",
    ),
    "envoy": (
        "[{iso_ms}] " + REQUEST + ' {status} - 0 {bytes} {took} {took} "{client}" "{agent}" "{id}" '
        '"www.example.com" "10.0.1.7:80"',
        "",
    ),
    "haproxy": (
        "Jun  1 00:00:00 lb1 haproxy[7]: {client}:{port} [{local_ms}] https~ shop/web1 0/0/1/{took}/{took} "
        "{status} {bytes} - - ---- 2/1/0/0/0 0/0 {{agent}} " + REQUEST,
        "",
    ),
    "caddy": (
        '{"level":"info","ts":{msec},"logger":"http.log.access.log0","msg":"handled request","request":'
        '{"remote_ip":"{client}","remote_port":"{port}","client_ip":"{client}","proto":"HTTP/2.0","method":'
        '"{method}","host":"www.example.com","uri":"{path}","headers":{"User-Agent":["{agent}"],"Accept":'
        '["*/*"],"Referer":["{referer}"]}},"bytes_read":0,"user_id":"","duration":{seconds},"size":{bytes},'
        '"status":{status},"resp_headers":{"Server":["Caddy"],"Content-Type":["text/html"]}}',
        "",
    ),
    "traefik-json": (
        '{"ClientAddr":"{client}:{port}","ClientHost":"{client}","ClientPort":"{port}","ClientUsername":"-",'
        '"DownstreamContentSize":{bytes},"DownstreamStatus":{status},"Duration":{took},"RequestHost":'
        '"www.example.com","RequestMethod":"{method}","RequestPath":"{path}","RequestProtocol":"HTTP/2.0",'
        '"RequestScheme":"https","RetryAttempts":0,"RouterName":"shop@docker","ServiceURL":"http://10.0.1.7",'
        '"StartLocal":"{iso_us}","StartUTC":"{iso_us}","level":"info","msg":"","time":"{iso_ms}"}',
        "",
    ),
    "cloudflare": (
        '{"ClientIP":"{client}","ClientRequestHost":"www.example.com","ClientRequestMethod":"{method}",'
        '"ClientRequestURI":"{path}","ClientRequestUserAgent":"{agent}","EdgeEndTimestamp":{at}900000,'
        '"EdgeResponseBytes":{bytes},"EdgeResponseStatus":{status},"EdgeStartTimestamp":{at}000000,'
        '"RayID":"{id}"}',
        "",
    ),
    "google-cloud": (
        '{"httpRequest":{"latency":"{seconds}s","remoteIp":"{client}","requestMethod":"{method}","requestUrl":"'
        + URL
        + '","responseSize":"{bytes}","status":{status},"userAgent":"{agent}"},"insertId":"{id}","logName":'
        '"projects/shop/logs/requests","receiveTimestamp":"{iso_us}","resource":{"type":"http_load_balancer"},'
        '"severity":"INFO","timestamp":"{iso_us}"}',
        "",
    ),
    "csv": ('{iso_ms},{client},{method},{path},{status},{bytes},{referer},"{agent}"', COLUMNS),
    "tsv": (
        "{at}\t{client}\t{method}\t{path}\t{status}\t{bytes}\t{referer}\t{agent}",
        COLUMNS.replace(",", "\t"),
    ),
    "jsonl": (
        '{"time":"{iso_ms}","client":"{client}","method":"{method}","path":"{path}","status":{status},'
        '"bytes":{bytes},"referer":"{referer}","agent":"{agent}"}',
        "",
    ),
    "--log-format": (logs.COMBINED + " {msec} {seconds}", ""),
}
TIMED = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" '
    '"$http_user_agent" $msec $request_time'
)


@cache
def requests():
    """Dense enough in time that a file of these looks like a slice of a busy day."""
    frame = logs.requests(MOST_ROWS).with_columns(at=logs.START_MS + (pl.col("at") - logs.START_MS) // 7)
    moment = pl.col("at").cast(pl.Datetime("ms")).dt
    return frame.with_columns(
        local=logs.stamps(frame["at"] // 1000 * 1000, "%d/%b/%Y:%H:%M:%S +0000"),
        local_ms=moment.strftime("%d/%b/%Y:%H:%M:%S%.3f"),
        iso_ms=moment.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"),
        iso_us=moment.strftime("%Y-%m-%dT%H:%M:%S%.6fZ"),
        date=moment.strftime("%Y-%m-%d"),
        clock=moment.strftime("%H:%M:%S"),
        msec=moment.strftime("%s%.3f"),
        seconds=pl.col("took") / 1000,
        port=pl.col("bytes") % 60_000 + 1024,
        id=pl.format("{}{}", pl.col("at").hash(1) % 10**16, pl.col("at").hash(2) % 10**16),
        plus_agent=pl.col("agent").str.replace_all(" ", "+"),
    )


def text_file(name, line, header=""):
    def write(path):
        logs.write_lines(path, requests().head(1000), line)
        logs.write_lines(path, requests().head(SIZE * 1000 // path.stat().st_size), line, header)

    return logs.cached(f"format-{name.strip('-')}", write)


def small_gzip_files(log, lines_each=250):
    folder = DATA / "format-small-files"
    if not folder.exists():
        partial_folder = folder.with_suffix(".partial")
        partial_folder.mkdir(exist_ok=True)
        lines = log.read_bytes().splitlines(keepends=True)
        for start in range(0, len(lines), lines_each):
            data = gzip.compress(b"".join(lines[start : start + lines_each]), 1)
            (partial_folder / f"access-{start}.log.gz").write_bytes(data)
        partial_folder.rename(folder)
    return folder


def gzipped(log):
    def write(path):
        with log.open("rb") as plain, gzip.open(path, "wb", 1) as packed:
            shutil.copyfileobj(plain, packed)

    return logs.cached(f"{log.name}.gz", write)


def reader(path, **options):
    def read():
        arrivals = read_traffic(path, **options)
        assert arrivals.reading.skipped_lines == 0, arrivals.reading.bad_lines

    return read


def main():
    combined = text_file("combined", logs.COMBINED)
    base = reader(combined)

    heading("Reading each format, against the combined log")
    for name, (line, header) in FORMATS.items():
        path = text_file(name, line, header)
        options = {"log_format": TIMED} if name == "--log-format" else {}
        seconds = race(reader(path, **options), base, rounds=3)
        ours, theirs = (
            file.stat().st_size / each / 1e6 for file, each in zip((path, combined), seconds, strict=True)
        )
        share = ours / theirs
        row(
            name,
            f"{ours:,.0f} MB/s",
            f"{theirs:,.0f} MB/s",
            f"{share:.2f}x the speed",
            "at least 0.33x",
            share >= 1 / 3,
        )

    heading("Reading other shapes of the same requests, against the combined log")
    awk = process("awk", "{c[$1]++} END {print length(c)}", combined)
    costs("combined log (reference: awk counting clients)", *race(base, awk, rounds=3))
    rows = len(read_traffic(combined))
    parquet = logs.cached(
        "format.parquet", lambda path: requests().head(rows).select("at", "client").write_parquet(path)
    )
    policies = [Selection(where=f"path LIKE '/{section}/%'") for section in logs.SECTIONS]
    packed = gzipped(combined)
    for name, run in {
        "Parquet": reader(parquet),
        "gzip": reader(packed),
        "keys of 120 bytes (client,user_agent)": reader(combined, key="client,user_agent"),
        "every key distinct": reader(text_file("distinct", logs.COMBINED.replace("{client}", "{id}"))),
        "20 selections on path": lambda: open_traffic(combined, selections=policies).read(),
    }.items():
        costs(name, *race(run, base, rounds=3))
    small = partial(read_traffic, small_gzip_files(combined))
    costs("gzip files of 250 lines (reference: one gzip file)", *race(small, reader(packed), rounds=2))


if __name__ == "__main__":
    main()
