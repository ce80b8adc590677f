"""Makes each recording a test. Nothing else of rewound is loaded unless the plugin is asked to run."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from rewound.effects.replay.verdicts import BatchResult, Replayed

# The name, whether it may be repeated, and its help. Each is a flag (--rewound-app) and a setting (rewound_app).
_OPTIONS = (
    ("recordings", True, "a folder of recordings, each of which becomes a test"),
    ("app", False, "MODULE[:APP] to replay the recordings against"),
    ("guard", False, "kernel (the default) or the weaker process"),
    ("ignore", True, "a path in the outcome that may differ"),
    ("allow-write", True, "a file or folder that the app may write to"),
    ("map-host", True, "RECORDED=LOCAL: two names of one host"),
    ("timeout", False, "the time limit for one recording, in seconds"),
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rewound", "replaying recordings")
    for name, repeats, text in _OPTIONS:
        group.addoption(f"--rewound-{name}", action="append" if repeats else "store", help=text)
        kind: Any = "args" if repeats else "string"
        parser.addini(f"rewound_{name.replace('-', '_')}", text, type=kind)


def _option(config: pytest.Config, name: str) -> Any:
    key = f"rewound_{name}"
    return config.getoption(key) or config.getini(key)


def _folders(config: pytest.Config) -> list[Path]:
    base = config.invocation_params.dir if config.getoption("rewound_recordings") else config.rootpath
    return [(base / folder).resolve() for folder in _option(config, "recordings")]


def pytest_configure(config: pytest.Config) -> None:
    folders = _folders(config)
    if folders and not _option(config, "app"):
        raise pytest.UsageError("name the app to replay against, with --rewound-app or rewound_app")
    if folders or config.getoption("rewound_app"):
        config.pluginmanager.register(_Replays(config, folders), "rewound-replays")


class _Replays:
    def __init__(self, config: pytest.Config, folders: list[Path]) -> None:
        from rewound.effects.replay.batch import find_recordings
        from rewound.effects.serve.rules import host_pairs, make_rules
        from rewound.refusal import ReplayRefusedError

        named = [Path(arg).resolve() for arg in config.args if config.args_source is config.ArgsSource.ARGS]
        try:
            self._rules = make_rules(
                guard=_option(config, "guard") or "kernel",
                timeout=float(_option(config, "timeout") or 30),
                allow_write=_option(config, "allow_write"),
                map_hosts=host_pairs(_option(config, "map_host")),
            )
            # With only an app named, the paths given to pytest are the recordings.
            self._files = {Path(file) for file in find_recordings(folders or named) if file.endswith(".json")}
        except (ValueError, ReplayRefusedError) as error:
            raise pytest.UsageError(f"rewound: {error}") from None
        if not self._files:
            raise pytest.UsageError("name the recordings, with --rewound-recordings or rewound_recordings")
        if config.getoption("rewound_recordings") or not named:
            config.args += [str(folder) for folder in folders if folder not in named]
        self._config = config
        self._result: BatchResult | ReplayRefusedError | None = None
        self._verdicts: dict[str, Replayed] = {}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.resolve() not in self._files:
            return None
        return RecordingFile.from_parent(parent, path=file_path, replays=self)

    def failure(self, item: "RecordingItem") -> str:
        """The selected recordings are replayed together, when the first is asked for: the app starts only once."""
        from rewound.effects.replay.batch import replay_recordings
        from rewound.refusal import ReplayRefusedError
        from rewound.report.escape import printable_lines
        from rewound.report.replay.verdicts import failure_text

        if self._result is None:
            config = self._config
            try:
                self._result = replay_recordings(
                    [other.path for other in item.session.items if isinstance(other, RecordingItem)],
                    _option(config, "app"),
                    self._rules,
                    folder=config.invocation_params.dir
                    if config.getoption("rewound_app")
                    else config.rootpath,
                    import_paths=[str(path) for path in config.getini("pythonpath")],
                    ignore=_option(config, "ignore"),
                )
                self._verdicts = {replayed.file: replayed for replayed in self._result.recordings}
            except ReplayRefusedError as refused:
                self._result = refused
        if isinstance(self._result, ReplayRefusedError):
            return printable_lines(f"Refused ({self._result.reason}): {self._result.message}")
        if str(item.path) not in self._verdicts:
            pytest.skip("a start-up recording is no invocation")
        return failure_text(self._verdicts[str(item.path)], self._result.startup)


class RecordingFile(pytest.File):
    def __init__(self, *, replays: _Replays, **node: Any) -> None:
        super().__init__(**node)
        self._replays = replays

    def collect(self) -> Iterator[pytest.Item]:
        yield RecordingItem.from_parent(self, name="replay", replays=self._replays)


class RecordingItem(pytest.Item):
    def __init__(self, *, replays: _Replays, **node: Any) -> None:
        super().__init__(**node)
        self._replays = replays

    def runtest(self) -> None:
        if failure := self._replays.failure(self):
            pytest.fail(failure, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"replay of {self.path.name}"
