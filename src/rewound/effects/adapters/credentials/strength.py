"""Tests of a password's strength. A stand-in is in no dictionary, so each verdict is recorded.

Only the verdict is: an estimate of the guesses that a password takes would give a common one away.
"""

import sys
from types import SimpleNamespace
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.codec import Secret, plain_text
from rewound.effects.gateway import Scope, current, unrecorded
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import Function

PORT = "password"


def _test(owner: Any, name: str, operation: str, request: Function, save: Function, redo: Function) -> None:
    """`save(result, error)` gives the verdict. `redo(verdict, live, *arguments)` acts on it in a replay."""

    def watch(scope: Scope, /, *args: Any, **kwargs: Any) -> Watching:
        call = scope.record(PORT, operation, request(*args, **kwargs), reads=True)
        call.answer(save(*(yield call)))

    def serve(live: Function, /, *args: Any, **kwargs: Any) -> Any:
        scope = current()
        if scope is None or not scope.run.has_recording or scope.run.version < 2:
            return live(*args, **kwargs)
        verdict = scope.serve(PORT, operation, request(*args, **kwargs), reads=True)
        with unrecorded():
            return redo(verdict, live, *args, **kwargs)

    intercept(owner, name, watch, serve)


def _scoring(password: Any, user_inputs: Any = None, *more: Any, **options: Any) -> dict[str, Any]:
    inputs = list(map(str, user_inputs)) if isinstance(user_inputs, list | tuple) else None
    return {"password": Secret(password), "inputs": inputs}


def install_zxcvbn() -> None:
    def save(result: Any, error: object) -> object:
        return {name: result[name] for name in ("score", "feedback")} if error is None else {}

    def redo(verdict: Any, live: Function, /, *args: Any, **kwargs: Any) -> Any:
        return live(*args, **kwargs) | verdict

    _test(sys.modules["zxcvbn"], "zxcvbn", "score", _scoring, save, redo)


def install_zxcvbn_rs() -> None:
    """Its results cannot be made from Python, so a replay gets their attributes."""
    library = sys.modules["zxcvbn_rs_py"]

    def name_of(member: object) -> str | None:
        return None if member is None else repr(member).rpartition(".")[2]

    def save(result: Any, error: object) -> object:
        if error is not None:
            return None
        advice = result.feedback and list(
            map(name_of, [result.feedback.warning, *result.feedback.suggestions])
        )
        return {"score": int(result.score), "feedback": advice}

    def redo(verdict: Any, live: Function, /, *args: Any, **kwargs: Any) -> Any:
        found = live(*args, **kwargs)
        result = SimpleNamespace(**{name: getattr(found, name) for name in dir(found) if name[0] != "_"})
        kind = type(found.score)  # An enum in later releases.
        scores = range(5) if kind is int else (each for each in vars(kind).values() if type(each) is kind)
        result.score, result.feedback = next(each for each in scores if int(each) == verdict["score"]), None
        if verdict["feedback"]:
            warning, *suggestions = verdict["feedback"]
            result.feedback = SimpleNamespace(
                warning=warning and vars(library.Warning)[warning],
                suggestions=[vars(library.Suggestion)[name] for name in suggestions],
            )
        return result

    _test(library, "zxcvbn", "score", _scoring, save, redo)


def install_django() -> None:
    """A replay has the validator refuse a password that it is sure to, so that the message is the app's own."""
    validation = sys.modules["django.contrib.auth.password_validation"]

    def listed(validator: Any, password: Any, user: Any = None) -> object:
        return {"password": Secret(password), "among": len(validator.passwords)}

    def refuse_listed(
        is_common: bool, live: Function, validator: Any, password: Any, user: Any = None
    ) -> None:
        if is_common:
            live(validator, min(validator.passwords), user)

    def attributes(validator: Any, user: Any) -> list[str]:
        values = (getattr(user, name, None) for name in validator.user_attributes)
        return [plain_text(value) for value in values if value and isinstance(value, str)]

    def alike(validator: Any, password: Any, user: Any = None) -> object:
        return {
            "password": Secret(password),
            "to": attributes(validator, user),
            "by": validator.max_similarity,
        }

    def refuse_alike(params: Any, live: Function, validator: Any, password: Any, user: Any = None) -> None:
        try:
            if params:
                live(validator, attributes(validator, user)[0], user)
        except validation.ValidationError as error:
            error.params = params  # They name the attribute.
            raise

    common, similar = validation.CommonPasswordValidator, validation.UserAttributeSimilarityValidator
    _test(common, "validate", "is_common", listed, lambda _, error: error is not None, refuse_listed)
    _test(
        similar,
        "validate",
        "is_similar",
        alike,
        lambda _, error: getattr(error, "params", None),
        refuse_alike,
    )
