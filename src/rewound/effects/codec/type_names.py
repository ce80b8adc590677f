"""Names for classes, and the way back. Nothing here imports a module or runs an attribute hook."""

import sys
from pathlib import PurePath

from rewound.effects.reasons import EffectReason
from rewound.refusal import ReplayRefusedError


def module_name(name: str) -> str:
    """A script is `__main__` in production, and is imported under its own name in a replay."""
    if name not in ("__main__", "__mp_main__"):
        return name
    main = vars(sys.modules["__main__"])
    if spec := main.get("__spec__"):
        return str(spec.name)
    return PurePath(main.get("__file__") or name).stem


def type_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


_unlisted: dict[str, type] = {}


def find_type(name: str) -> type:
    module, _, qualified = name.partition(":")
    found: object = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part) if found is not None else None
    if isinstance(found, type):
        return found
    if "<locals>" in name or name not in _unlisted:
        _unlisted[name] = _search(name)
    return _unlisted[name]


def _search(name: str) -> type:
    """Finds a class that no module lists, such as a local or a generic one. The newest wins."""
    qualified = name.partition(":")[2]
    pending: list[type] = [object]
    seen = set()
    while pending:
        cls = pending.pop()
        if cls.__qualname__ == qualified and type_name(cls) == name:
            return cls
        if id(cls) not in seen:
            seen.add(id(cls))
            pending += type.__subclasses__(cls)
    raise ReplayRefusedError(
        EffectReason.TYPE_UNAVAILABLE,
        f"the recording holds a {name}, which the app has not loaded; import it when the app is imported, "
        "or record again if it was renamed",
    )
