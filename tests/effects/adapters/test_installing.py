"""A library that is left without its adapter: the app runs on, and no use of it passes for recorded."""

import json
import subprocess
import sys

import pytest

from tests.effects.support import recordings_in, replay_cli, write_app

APP = """
    import inspect, json, logging, os, sys
    import redis, redis.asyncio

    {sabotage}

    def methods():
        modules = [module for name, module in sys.modules.items() if name.startswith("redis.")]
        classes = {{cls for module in modules for cls in vars(module).values() if inspect.isclass(cls)}}
        return {{f"{{cls.__name__}}.{{name}}:{{id(value)}}" for cls in classes if cls.__module__.startswith("redis.")
                for name, value in vars(cls).items() if inspect.isfunction(value)}}

    before = methods()
    from rewound.effects import Recorder, recorded
    client = redis.Redis("127.0.0.1", {port})

    @recorded
    def pay():
        if "DELETED" not in os.environ:
            client.incr("{key}")

    @recorded
    def browse():
        return "tea"

    if __name__ == "__main__":
        with Recorder("recordings"):
            pay(), browse()
        patched = sorted({{method.partition(":")[0] for method in methods() - before}})
        print(json.dumps([int(client.get("{key}")), patched]))
"""
DOORS = [
    f"{cls}.{method}"
    for cls in ("Connection", "UnixDomainSocketConnection")
    for method in ("connect", "send_packed_command")
]


def record_app(folder, port, sabotage):
    write_app(folder, APP.format(sabotage=sabotage, port=port, key=folder.name))
    done = subprocess.run([sys.executable, "app.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    payments, patched = json.loads(done.stdout)
    assert payments == 1
    return patched, done.stderr, [recording.incomplete for recording in recordings_in(folder / "recordings")]


@pytest.mark.parametrize(
    ("sabotage", "what"),
    [
        ('redis.__version__ = "4.4.9"', "redis 4.4.9 (its adapter needs 4.5 or later)"),
        (
            'redis.__version__ = "99.0"; del redis.asyncio.client.PubSub.parse_response',
            "redis 99.0 (its adapter could not be installed: AttributeError: parse_response)",
        ),
    ],
    ids=["too old", "fails half-way"],
)
def test_only_its_uses_are_incomplete_and_deleting_one_is_no_match(redis_port, tmp_path, sabotage, what):
    patched, log, incomplete = record_app(tmp_path, redis_port, sabotage)
    assert patched == sorted([*DOORS, "Redis.execute_command"])
    assert f"Recordings are incomplete where they use {what}\n" in log
    assert incomplete == [[f"a use of {what}"], []]
    status, report = replay_cli(tmp_path, "recordings", "--app", "app", env={"DELETED": "1"})
    assert (status, report["summary"]["matched"]) == (2, 1)
    assert f"the recording is incomplete: a use of {what}; " in json.dumps(report)


def test_when_its_uses_cannot_be_told_apart_every_recording_is_incomplete(redis_port, tmp_path):
    sabotage = 'redis.__version__ = "99.0"; del redis.client.PubSub.parse_response, redis.Connection'
    _, log, (paying, browsing) = record_app(tmp_path, redis_port, sabotage)
    assert "Every recording is incomplete, since any may use redis 99.0" in log
    assert browsing[0].startswith("a possible use of redis 99.0") and browsing[0] in paying


@pytest.mark.parametrize("has_door", [True, False])
def test_a_client_with_no_adapter_and_other_doors_spoils_no_other_recording(tmp_path, has_door):
    method = "_select_server" if has_door else "ask"
    write_app(tmp_path, f'__version__ = "9.9"\nclass MongoClient:\n    def {method}(self): ...', "pymongo")
    write_app(
        tmp_path,
        f"""
        import pymongo
        from rewound.effects import Recorder, recorded

        with Recorder("recordings"):
            recorded(lambda: pymongo.MongoClient().{method}())(), recorded(lambda: None)()
        """,
    )
    done = subprocess.run(
        [sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    what = "pymongo 9.9 (it has no adapter)"
    incomplete = [recording.incomplete for recording in recordings_in(tmp_path / "recordings")]
    assert incomplete == [[f"a use of {what}"] * has_door, []]
    assert (f"Recordings do not show where they use {what}" in done.stderr) != has_door
