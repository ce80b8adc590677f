"""uvloop has a `create_task` of its own."""

import sys

from rewound.effects.adapters.asyncio_tasks import follow_tasks


def install() -> None:
    follow_tasks(sys.modules["uvloop"].Loop)
