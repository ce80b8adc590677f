"""Makes each recording a test. Nothing else of rewound is loaded unless the plugin is asked to run."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from rewound.effects.replay.options import Options
    from rewound.effects.replay.verdicts import BatchResult, Replayed
    from rewound.refusal import ReplayRefusedError

# The name, its kind, and its help. Each is a flag (--rewound-app) and a setting (rewound_app).
_OPTIONS = (
    ("recordings", "args", "a folder of recordings, each of which becomes a test"),
    ("app", "string", "MODULE[:APP] to replay the recordings against"),
    ("guard", "string", "kernel (the default) or the weaker process"),
    ("ignore", "args", "a path in the outcome that may differ"),
    ("allow-write", "args", "a file or folder that the app may write to"),
    ("map-host", "args", "RECORDED=LOCAL: two names of one host"),
    ("timeout", "string", "the time limit for one recording, in seconds"),
    ("baseline", "string", "a checkout of the recorded code"),
    ("column", "args", "TABLE.NAME=VALUE: the value of a new column"),
    ("database", "string", "the URL of a scratch database, to answer changed reads"),
    ("allow-query-changes", "bool", "pass where queries changed and the outcome did not"),
)
_ACTIONS = {"args": "append", "string": "store", "bool": "store_true"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rewound", "replaying recordings")
    for name, kind, text in _OPTIONS:
        group.addoption(f"--rewound-{name}", action=_ACTIONS[kind], help=text)
        parser.addini(f"rewound_{name.replace('-', '_')}", text, type=kind)  # type: ignore[arg-type]


def _given(config: pytest.Config, name: str) -> Any:
    key = f"rewound_{name.replace('-', '_')}"
    return config.getoption(key) or config.getini(key) or None


def pytest_configure(config: pytest.Config) -> None:
    project = config.rootpath / "pyproject.toml"
    has_table = project.is_file() and b"tool.rewound" in project.read_bytes()
    if not (has_table or _given(config, "recordings") or config.getoption("rewound_app")):
        return
    from rewound.refusal import ReplayRefusedError

    try:
        options = _options(config)
        if options.recordings and not options.app:
            raise pytest.UsageError("name the app to replay against, with --rewound-app or rewound_app")
        if options.recordings or config.getoption("rewound_app"):
            config.pluginmanager.register(_Replays(config, options), "rewound-replays")
    except (ValueError, ReplayRefusedError) as error:
        raise pytest.UsageError(f"rewound: {error}") from None


def _options(config: pytest.Config) -> "Options":
    """A flag comes before pytest's setting, and that before `[tool.rewound]`."""
    from rewound.effects.replay.options import Options

    given = {name.replace("-", "_"): _given(config, name) for name, _, _ in _OPTIONS}
    base = config.invocation_params.dir if config.getoption("rewound_recordings") else config.rootpath
    given["recordings"] = [str(base / folder) for folder in given["recordings"] or ()] or None
    given["timeout"] = float(given["timeout"]) if given["timeout"] else None
    return Options.load(config.rootpath).overridden(given)


class _Replays:
    def __init__(self, config: pytest.Config, options: "Options") -> None:
        from rewound.effects.replay.batch import find_recordings

        options.rules()  # So that a wrong one is refused before any test runs.
        named = [Path(arg).resolve() for arg in config.args if config.args_source is config.ArgsSource.ARGS]
        folders = [Path(folder).resolve() for folder in options.recordings]
        # With only an app named, the paths given to pytest are the recordings.
        self._files = {Path(file) for file in find_recordings(folders or named) if file.endswith(".json")}
        if not self._files:
            raise pytest.UsageError("name the recordings, with --rewound-recordings or rewound_recordings")
        if config.getoption("rewound_recordings") or not named:
            places = folders if all(path.exists() for path in folders) else sorted(self._files)  # A glob's.
            config.args += [str(path) for path in places if path not in named]
        self._config, self._options = config, options
        self._result: BatchResult | ReplayRefusedError | None = None
        self._verdicts: dict[str, Replayed] = {}

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from rewound.report.escape import printable
        from rewound.report.replay.review import assumptions, outcome_line
        from rewound.report.replay.verdicts import untested_lines

        if self._verdicts and not isinstance(result := self._result, Exception | None):
            for line in filter(None, (*assumptions(result), *untested_lines(result), outcome_line(result))):
                terminalreporter.write_line(printable(line))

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
                selected = [str(each.path) for each in item.session.items if isinstance(each, RecordingItem)]
                self._result = self._options.overridden({"recordings": selected}).run(
                    replay_recordings,
                    str(config.invocation_params.dir if config.getoption("rewound_app") else config.rootpath),
                    import_paths=[str(path) for path in config.getini("pythonpath")],
                )
                self._verdicts = {replayed.file: replayed for replayed in self._result.recordings}
            except ReplayRefusedError as refused:
                self._result = refused
        if isinstance(self._result, ReplayRefusedError):
            return printable_lines(f"Refused ({self._result.reason}): {self._result.message}")
        if str(item.path) not in self._verdicts:
            pytest.skip("a start-up recording is no invocation")
        return failure_text(self._verdicts[str(item.path)], self._result)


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
