"""`subprocess.run` and `call` are calls, and so are check_output, check_call and getoutput, which use them."""

import os
import re
import subprocess
import sys
from functools import partial
from typing import Any

from rewound.effects.adapters.patching import Function, around, redirect
from rewound.effects.codec import Secret
from rewound.effects.gateway import Scope, current
from rewound.effects.secret_names import is_secret_name

PORT = "subprocess"
# They ask about the machine, once per process. A harness has their answers before it confines itself.
_PROBES = ("platform", "ctypes.util", "uuid", "rewound.effects.guard")
_STREAMS = {subprocess.PIPE: "pipe", subprocess.DEVNULL: "null", subprocess.STDOUT: "stdout"}
_SETTINGS = ("shell", "executable", "cwd", "input", "encoding", "errors", "user", "group")
_OPTION = re.compile(r"""(?<!\S)(--?[\w-]++)(=| +)(?!-)("[^"]*+"|'[^']*+'|\S++)""")


def _scope() -> Scope | None:
    if (scope := current()) is None:
        return None
    frame: Any = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(("subprocess", __package__)):
        frame = frame.f_back
    caller = str(frame.f_globals.get("__name__")) if frame else ""
    return None if any(f"{caller}.".startswith(f"{probe}.") for probe in _PROBES) else scope


def _plain(value: Any) -> Any:
    value = os.fsdecode(value) if isinstance(value, os.PathLike) else value
    return "<python>" if value == sys.executable else value


def _takes_secret(option: str) -> bool:
    is_switch = option.startswith("--no-") or option.endswith(("-stdin", "-file")) or "=" in option
    return option.startswith("-") and not is_switch and is_secret_name(option)


def _command(args: Any) -> dict[str, Any]:
    """`--password x` and `--password=x` name their secret, in a list or in a shell's line."""
    secrets = []

    def lift(option: re.Match[str]) -> str:
        if not _takes_secret(option[1]):
            return option[0]
        secrets.append(option[3].strip("\"'"))
        return f"{option[1]}{option[2]}?"

    is_line = isinstance(args, str | bytes | os.PathLike)
    words: list[Any] = []
    previous = ""
    for word in [args] if is_line else args:
        word = _plain(os.fsdecode(word) if isinstance(word, bytes) else word)
        if _takes_secret(previous) and not str(word).startswith("-"):
            words.append(Secret(word))
        else:
            words.append(_OPTION.sub(lift, word) if isinstance(word, str) else word)
        previous = str(word)
    command = {"args": words[0] if is_line else words}
    return command | {"values": Secret(secrets)} if secrets else command


def _request(scope: Scope, args: Any, options: dict[str, Any]) -> dict[str, Any]:
    request = _command(args) | {name: _plain(options[name]) for name in _SETTINGS if options.get(name)}
    if "input" in request and "--password-stdin" in str(request["args"]):
        request["input"] = Secret(request["input"])
    if options.get("text") or options.get("universal_newlines"):
        request["text"] = True
    for name in ("stdin", "stdout", "stderr"):
        stream = subprocess.PIPE if options.get("capture_output") and name != "stdin" else options.get(name)
        if isinstance(stream, int) and stream in _STREAMS:
            request[name] = _STREAMS[stream]
        elif stream is not None and (name == "stdin" or stream not in (1, 2, sys.stdout, sys.stderr)):
            scope.incomplete(f"a subprocess whose {name} is a file")
    if options.get("pass_fds"):
        scope.incomplete("a subprocess with pass_fds")
    if (env := options.get("env")) is not None:  # What it inherits differs from machine to machine.
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        request["env"] = {name: value for name, value in given.items() if os.environ.get(name) != value}
    return request


def _stub(request: dict[str, Any], digest: str) -> dict[str, Any]:
    empty = "" if request.keys() & {"text", "encoding", "errors"} else b""
    return {"returncode": 0} | {name: empty for name in ("stdout", "stderr") if request.get(name) == "pipe"}


def _answer(ending: Any) -> dict[str, Any]:
    """Without the command, which an exception repeats with its secrets unnamed."""
    if isinstance(ending, int):
        return {"returncode": ending}
    how = "timeout" if isinstance(ending, subprocess.TimeoutExpired) else "returncode"
    return {name: getattr(ending, name) for name in (how, "stdout", "stderr")}


def _run(completes: bool, live: Function, *positional: Any, **options: Any) -> Any:
    if (scope := _scope()) is None or not (positional or "args" in options):
        return live(*positional, **options)
    args, *more = positional or [options.pop("args")]
    if hasattr(args, "__next__"):
        args = list(args)
    check = completes and options.pop("check", False)
    try:
        request = _request(scope, args, options)
    except TypeError:  # subprocess is about to raise its own.
        return live(args, *more, **options)
    if scope.replaying:
        answer = scope.serve(PORT, "run", request, stub=partial(_stub, request))
        stdout, stderr = answer.get("stdout"), answer.get("stderr")
        if "timeout" in answer:
            ending: Any = subprocess.TimeoutExpired(args, answer["timeout"], output=stdout, stderr=stderr)
        else:
            ending = subprocess.CompletedProcess(args, answer["returncode"], stdout, stderr)
            ending = ending if completes else ending.returncode
    else:
        with scope.record(PORT, "run", request) as call:
            try:
                ending = live(args, *more, **options)
            except subprocess.TimeoutExpired as error:
                ending = error
            call.answer(_answer(ending))
    if isinstance(ending, subprocess.TimeoutExpired):
        raise ending
    if check and ending.returncode:
        raise subprocess.CalledProcessError(
            ending.returncode, args, output=ending.stdout, stderr=ending.stderr
        )
    return ending


def _spawn(what: str, live: Function, *args: Any, **options: Any) -> Any:
    """In a replay the guard stops it, as it stops any other way of starting a process."""
    if (scope := _scope()) and not scope.replaying:
        scope.incomplete(what)
    return live(*args, **options)


def install() -> None:
    redirect(subprocess.run, partial(_run, True))
    redirect(subprocess.call, partial(_run, False))
    around(subprocess.Popen, "__init__", partial(_spawn, "a long-lived child process (subprocess.Popen)"))
    around(os, "system", partial(_spawn, "os.system"))
