"""A replay's options, from the command line, pytest or `[tool.rewound]`, and the replay that they describe."""

import os
import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from rewound.budget import Budget
from rewound.effects.replay import lines
from rewound.effects.replay.verdicts import BatchResult
from rewound.effects.serve.rules import Rules, column_values, host_pairs, make_rules
from rewound.refusal import Reason, ReplayRefusedError

_MAX_FILE_BYTES = 1 << 20
_LISTS = ("recordings", "ignore", "allow-write", "map-host", "column")


class Options(Struct, frozen=True, rename="kebab"):
    recordings: tuple[str, ...] = ()
    app: str = ""
    baseline: str | None = None
    max_unstable: str | int = "0"
    ignore: tuple[str, ...] = ()
    database: str | None = None
    column: tuple[str, ...] = ()
    allow_query_changes: bool = False
    coverage: str | None = None
    guard: str = "kernel"
    allow_write: tuple[str, ...] = ()
    map_host: tuple[str, ...] = ()
    timeout: float = 30.0
    workers: Annotated[int, Meta(ge=1)] | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        """From the folder's pyproject.toml, whose paths are relative to it."""
        path = folder / "pyproject.toml"
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES else b""
        if b"rewound" not in data.replace(b"\0", b""):
            return cls()
        try:
            tool = tomllib.loads(data.decode("utf-8-sig")).get("tool")
            table = tool.get("rewound", {}) if isinstance(tool, dict) else {}
            options = msgspec.convert(_settings(table, cls.__struct_encode_fields__), cls)
        except UnicodeDecodeError:
            raise ReplayRefusedError(Reason.USAGE, f"{path} is not UTF-8; save it as that") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ReplayRefusedError(Reason.USAGE, f"{path} is no valid TOML ({error}); correct it") from None
        except (ValueError, msgspec.ValidationError) as error:
            raise ReplayRefusedError(Reason.USAGE, f"[tool.rewound] in {path}: {error}") from None
        return options if folder == Path() else options._under(folder)

    def _under(self, folder: Path) -> Self:
        database = self.database
        if database and database.startswith("sqlite:///"):
            database = f"sqlite:///{folder / database.removeprefix('sqlite:///')}"
        return replace(
            self,
            recordings=tuple(str(folder / path) for path in self.recordings),
            allow_write=tuple(str(folder / path) for path in self.allow_write),
            baseline=self.baseline and str(folder / self.baseline),
            coverage=self.coverage and str(folder / self.coverage),
            database=database,
        )

    def overridden(self, given: Mapping[str, Any]) -> Self:
        """Takes those of `given` that are options and are set."""
        own = {name: given.get(name) for name in asdict(self)}
        return replace(
            self,
            **{
                name: tuple(value) if isinstance(value, list) else value
                for name, value in own.items()
                if value is not None and value is not False
            },
        )

    def rules(self) -> Rules:
        try:
            rules = make_rules(
                guard=self.guard,
                timeout=float(self.timeout),
                allow_write=self.allow_write,
                map_hosts=host_pairs(self.map_host),
            )
            return replace(rules, columns=column_values(self.column), database=self.database)
        except ValueError as error:
            raise ReplayRefusedError(Reason.USAGE, str(error)) from None

    def run(self, replay: Callable[..., BatchResult], folder: str = ".", **more: Any) -> BatchResult:
        """`replay` is `replay_recordings`, or takes what that does."""
        rules, folder = self.rules(), os.path.realpath(folder)
        most_unstable = Budget.read(str(self.max_unstable), "--max-unstable").most
        if self.coverage:
            _check_coverage_file(self.coverage)
        if self.database is not None:
            from rewound.effects.queries.server import check

            check(self.database)
        has_baseline = self.baseline is not None and os.path.isdir(self.baseline)
        changed = lines.changed_lines(folder, os.path.realpath(self.baseline or "")) if has_baseline else {}
        module, colon, name = self.app.partition(":")  # `shop/main.py:app` is what a shell completes to.
        result = replay(
            self.recordings,
            module.removeprefix("./").removesuffix(".py").replace("/", ".") + colon + name,
            rules=replace(rules, traced=(folder, *changed) if self.coverage else tuple(changed)),
            folder=folder,
            baseline=self.baseline,
            max_unstable=most_unstable,
            ignore=self.ignore,
            workers=self.workers,
            **more,
        )
        if self.coverage:
            lines.write_coverage(self.coverage, result.lines_run)
        untested = {
            os.path.relpath(path, folder): sorted(missed)
            for path, numbers in changed.items()
            if (missed := numbers - result.lines_run.get(path, set()))
        }
        return replace(
            result,
            allows_query_changes=self.allow_query_changes,
            changed_lines=sum(map(len, changed.values())) if has_baseline else None,
            untested=untested,
        )


def _settings(table: object, names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError("it is no table")
    settings = {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name in ("accept", "json", "markdown", "html", "policy"):
            raise ValueError(f"{key} is for one run; give --{name} on the command line")
        if name not in names:
            near = get_close_matches(name, names, 1)
            raise ValueError(
                f"there is no setting {key!r}; "
                + (f"did you mean {near[0]}?" if near else f"use {', '.join(names)}")
            )
        settings[name] = [value] if name in _LISTS and isinstance(value, str) else value
    return settings


def _check_coverage_file(path: str) -> None:
    if find_spec("coverage") is None:
        raise ReplayRefusedError(
            Reason.USAGE, "--coverage writes its file with coverage.py; pip install coverage"
        )
    if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise ReplayRefusedError(
            Reason.USAGE, f"--coverage {path} cannot be written; name a file in a folder that exists"
        )
    data = Path(path).read_bytes() if os.path.isfile(path) else b""
    if data and not (data.startswith(b"SQLite format 3") and b"coverage_schema" in data):
        raise ReplayRefusedError(
            Reason.USAGE, f"--coverage {path} would replace a file that is no coverage data; name another"
        )
