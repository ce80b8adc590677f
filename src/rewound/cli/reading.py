"""The arguments that say what traffic to read and how, shared by every command that reads some."""

from typing import Annotated

from rewound.cli.parser import Argument, Option

Traffic = Annotated[
    list[str],
    Argument(
        "TRAFFIC...",
        "Access logs, tables or traces: files, globs, folders, or - for standard input. "
        "They may be compressed with gzip or zstd.",
    ),
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        "NAME",
        "The format, if it is not recognised, such as combined, haproxy, s3, csv or jsonl. "
        "An unknown name is answered with the known ones.",
    ),
]
LogFormat = Annotated[
    str | None,
    Option(
        "--log-format",
        "TEXT",
        "An nginx log_format or Apache LogFormat, pasted from the config. Its variables become columns.",
    ),
]
Key = Annotated[
    str | None,
    Option(
        "--key",
        "COL[,COL]",
        "What the limit counts by, such as user, client,route(path), coalesce(user, client) or "
        "network(client, 32, 64); none for one shared key. Default: the client.",
    ),
]
Time = Annotated[
    str | None, Option("--time", "COL", "The column with the time, or DATE+TIME. Default: the obvious one.")
]
Cost = Annotated[
    str | None,
    Option(
        "--cost",
        "COL[+COL]",
        "What a request costs, such as input_tokens+output_tokens. Default: a column named cost, or else 1.",
    ),
]
Duration = Annotated[
    str | None,
    Option(
        "--duration",
        "COL[:UNIT]",
        "A duration to subtract from a time that marks the end of a request, such as latency:ms; "
        "none to take times as logged.",
    ),
]
Where = Annotated[
    str | None,
    Option(
        "--where",
        "SQL",
        "Keep only the requests that match, such as \"path LIKE '/api/%'\".",
        if_repeated="join the conditions with AND",
    ),
]
TimeUnit = Annotated[
    str | None,
    Option("--time-unit", "UNIT", "s, ms, us or ns, for numeric times that do not count from 1970."),
]
TimeFormat = Annotated[
    str | None,
    Option(
        "--time-format", "PATTERN", "The layout of unusual or ambiguous times, such as '%d/%m/%Y %H:%M:%S'."
    ),
]
Timezone = Annotated[
    str | None,
    Option(
        "--timezone",
        "ZONE",
        "The zone of times that have none, such as Europe/Berlin or +02:00. Default: UTC.",
    ),
]
Encoding = Annotated[
    str | None, Option("--encoding", "NAME", "The text encoding, such as utf-16 or cp1252. Default: UTF-8.")
]
MaxBadLines = Annotated[
    str | None,
    Option("--max-bad-lines", "N|P%", "How many unreadable lines may be skipped. Default: 1%, or one line."),
]
TrustedProxies = Annotated[
    str | None,
    Option(
        "--trusted-proxies",
        "N|CIDR[,CIDR]",
        "How many proxies stand in front, or their networks. The client is then read from X-Forwarded-For.",
    ),
]
Lookup = Annotated[
    str | None,
    Option(
        "--lookup", "FILE", "A CSV file that adds columns, such as api_key,plan. Its first column is matched."
    ),
]
