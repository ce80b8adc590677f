"""Records the shop, then replays six changes against the recordings while the payment server keeps count.

python tutorial.py [FOLDER]     FOLDER takes the database, the recordings and the changed copies (default: .run)
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from rig import HERE, outside_world, running_shop, send, traffic

REQUESTS = 12
ALLOW = "--allow-query-changes"
# Each change, what it does, the exit status that `rewound replay` should give it, and its options.
CHANGES = [
    ("refactor", "A harmless refactor: the price moves into a function of its own.", 0),
    ("double-charge", "A bug: the card is charged twice.", 1),
    ("rounding", "A bug: tax is cut off, not rounded.", 1),
    ("migration", "A migration: products get a column, and every query of them changes.", 0, ALLOW),
    ("migration-bug", "The same migration, with a bug: NULL counts as discontinued.", 1, ALLOW),
]


def say(text):
    print(f"\n== {text}\n", flush=True)


def replay(change, folder, settings, *options):
    (folder / change).mkdir(exist_ok=True)
    patch = ["patch", "--silent", "-o", folder / change / "shop.py", HERE / "shop.py"]
    subprocess.run([*patch, HERE / "changes" / f"{change}.patch"], check=True)
    return rewound_replay(folder / change, settings, *options)


def rewound_replay(code, settings, *options):
    command = ["rewound", "replay", "../recordings", "--app", "shop:app", *options]
    print("$", shlex.join(command), flush=True)
    return subprocess.run([sys.executable, "-m", *command], cwd=code, env=os.environ | settings)


def main(folder):
    shutil.rmtree(folder / "recordings", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    with outside_world() as world:
        with running_shop(folder, world.settings) as port:
            send(port, traffic(REQUESTS), at_once=1)
        (folder / "payments-url").write_text(world.settings["PAYMENTS_URL"])
        charges, mails = len(world.charges), len(world.mails)
        say(f"Recorded {REQUESTS} requests. They made {charges} charges and sent {mails} mails.")
        surprises = []
        for change, story, expected, *options in CHANGES:
            say(f"{story} (changes/{change}.patch)")
            if replay(change, folder, world.settings, *options).returncode != expected:
                surprises.append(change)
        say("A change of limit, with the refactored code: one order an hour for each customer.")
        if rewound_replay(folder / "refactor", world.settings, "--policy", "api=gcra 1/1h").returncode != 1:
            surprises.append("the change of limit")
        charges, mails = len(world.charges) - charges, len(world.mails) - mails
        say(f"The servers were up all along. The replays made {charges} charges and sent {mails} mails.")
    if surprises or charges or mails:
        raise SystemExit(
            f"This is not what should have happened: see {', '.join(surprises) or 'the counts'}."
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else HERE / ".run").resolve())
