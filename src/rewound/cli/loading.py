"""Gives a command all of the reading options, as one `loading` argument."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from rewound.cli import reading
from rewound.cli.output import progress_bar
from rewound.cli.parser import Option

if TYPE_CHECKING:
    from rewound.whatif import Loading

# Entering it starts the progress bar, so a command prints after leaving it.
Loader: TypeAlias = "AbstractContextManager[Loading]"

_READING = {
    "format": reading.Format,
    "log_format": reading.LogFormat,
    "key": reading.Key,
    "time": reading.Time,
    "cost": reading.Cost,
    "duration": reading.Duration,
    "where": reading.Where,
    "time_unit": reading.TimeUnit,
    "time_format": reading.TimeFormat,
    "timezone": reading.Timezone,
    "encoding": reading.Encoding,
    "max_bad_lines": reading.MaxBadLines,
    "trusted_proxies": reading.TrustedProxies,
    "lookup": reading.Lookup,
}
_LOADING = {
    "kept_prefix": Annotated[
        bool,
        Option("--kept-prefix", None, "Answer for just the part of a truncated trace that was kept."),
    ],
    "assume": Annotated[
        list[str] | None,
        Option(
            "--assume",
            "FACT",
            "Settle what an nginx.conf leaves open: '$VARIABLE=VALUE'; files=none, all or FOLDER; "
            "or the FILE:LINE of a directive that bears on no limit.",
        ),
    ],
    "replicas": Annotated[
        str | None,
        Option("--replicas", "N", "Replay on this many workers or nodes, each with its own counters."),
    ],
    "balance": Annotated[
        str | None,
        Option(
            "--balance",
            "HOW",
            "The column that names a request's node, or round-robin or random. "
            "Default: a column such as node or pod, or else round-robin.",
        ),
    ],
    "memory": Annotated[
        str | None,
        Option("--memory", "SIZE", "Spill to disk past this, such as 2GB. Default: half of what is allowed."),
    ],
    "scheduler": Annotated[
        str | None,
        Option("--scheduler", "ADDRESS", "Run on this Dask cluster, whose workers read the files."),
    ],
}


def reads_traffic(command: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(command)
    def with_options(**arguments: Any) -> int:
        options, others = (
            {name: arguments.pop(name) for name in table if name in arguments}
            for table in (_READING, _LOADING)
        )
        return command(loader=_loader(options, others), **arguments)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "loader"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in (_READING | _LOADING).items()
    ]
    with_options.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    return with_options


@contextmanager
def _loader(options: dict[str, Any], others: dict[str, Any]) -> Iterator["Loading"]:
    from rewound.traffic import ReadOptions
    from rewound.whatif import Loading

    others["assume"] = others.get("assume") or ()
    with progress_bar() as progress:
        yield Loading(
            options=ReadOptions(**options),
            progress=progress,
            **others,
        )
