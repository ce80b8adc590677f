"""Numbers server-side cursors in order of first use, since ORMs name them after a thread or an address."""

from weakref import WeakKeyDictionary

from rewound.effects.gateway import Run, Scope

_numbers: WeakKeyDictionary[Run, dict[str, dict[str, int]]] = WeakKeyDictionary()


def cursor_label(scope: Scope, name: str) -> str:
    numbers = _numbers.setdefault(scope.run, {}).setdefault(scope.task, {})
    return f"cursor_{numbers.setdefault(name, len(numbers) + 1)}"


def declaration(scope: Scope, name: str, scrollable: bool | None, withhold: bool) -> str:
    """What stands before the cursor's query."""
    scroll = {None: "", True: "SCROLL ", False: "NO SCROLL "}[scrollable]
    return f"DECLARE {cursor_label(scope, name)} {scroll}CURSOR {'WITH HOLD ' * withhold}FOR "
