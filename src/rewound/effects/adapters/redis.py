"""redis-py, sync and async: each command is a call, and a pipeline is one call. Scripts are commands too."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import redis.asyncio.client
import redis.asyncio.connection
import redis.client
import redis.connection

from rewound.effects.adapters.connecting import opening
from rewound.effects.adapters.patching import Function, around, housekeeping, live_only, uncovered
from rewound.effects.codec import Secret
from rewound.effects.gateway import Scope, current, replaying, unrecorded
from rewound.effects.secret_names import is_secret_name

PORT = "redis"


def _commands(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


# The commands that only read, each with a shadow run's answer: that of an empty database.
_READS: dict[str, Any] = {
    **_commands("GET HGET LINDEX ZSCORE ZRANK ZREVRANK SRANDMEMBER JSON.GET DUMP", None),
    **_commands("EXISTS STRLEN HLEN LLEN SCARD ZCARD ZCOUNT XLEN DBSIZE GETBIT BITCOUNT SISMEMBER", 0),
    **_commands("MGET HMGET KEYS HKEYS HVALS LRANGE ZRANGE ZREVRANGE ZRANGEBYSCORE XRANGE XREVRANGE", []),
    **_commands("SMEMBERS SINTER SUNION SDIFF", set()),
    **_commands("SCAN SSCAN ZSCAN", (0, [])),
    **_commands("TTL PTTL", -2),
    "HGETALL": {},
    "HSCAN": (0, {}),
    "HEXISTS": False,
    "PING": True,
    "TYPE": b"none",
}
_WRITE_STUBS: dict[str, Any] = {
    **_commands("SET SETEX PSETEX SETNX MSET EXPIRE PEXPIRE WATCH UNWATCH", True),
    **_commands("LPOP RPOP BLPOP BRPOP SPOP GETDEL GETSET GETEX", None),
}
# Where a command's first name stands, and how far behind each name its value is.
_NAMED_VALUES: dict[str, tuple[int, int]] = {
    **_commands("SET SETNX GETSET MSET MSETNX APPEND", (0, 1)),
    **_commands("SETEX PSETEX", (0, 2)),
    **_commands("HSET HMSET HSETNX HSETEX XADD", (1, 1)),
    "CONFIG SET": (0, 1),
}
# Where the names begin, for the commands that answer with their values.
_NAMED_ANSWERS: dict[str, int] = {
    **_commands("GET GETDEL GETEX GETSET MGET", 0),
    **_commands("HGET HMGET", 1),
}
_CREDENTIAL = re.compile(r"requirepass|masterauth", re.IGNORECASE)
_COMMAND = re.compile(r"[A-Z_.-]{1,30}(?: [A-Z_-]{1,30})?")


def _word(argument: Any) -> Any:
    """As it goes over the wire: 1, "1" and b"1" are one argument."""
    if type(argument) is str:
        return argument
    if isinstance(argument, bytes | bytearray | memoryview):
        try:
            return str(argument, "utf-8")
        except UnicodeDecodeError:
            return bytes(argument)
    if isinstance(argument, str):
        return str.__str__(argument)
    return repr(argument) if isinstance(argument, int | float) else {"unsendable": type(argument).__name__}


def _names_a_secret(name: Any) -> bool:
    return type(name) is str and (any(map(is_secret_name, name.split(":"))) or bool(_CREDENTIAL.match(name)))


def _secret(value: Any) -> Any:
    """A counter or a flag under a name such as `password:attempts` steers the app, and opens nothing."""
    return Secret(value) if isinstance(value, str | bytes) and len(value) > 2 else value


class _Command:
    __slots__ = ("arguments", "name", "options")

    def __init__(self, args: Sequence[Any], options: dict[str, Any]) -> None:
        name, *self.arguments = map(_word, args)
        self.name = str(name).upper()
        if not _COMMAND.fullmatch(self.name):  # A whole command line, which may hold anything.
            self.name, *inline = str(name).split() or [""]
            self.name, self.arguments = self.name.upper()[:30], inline + self.arguments
        # They say how the reply is parsed, and the recording holds it parsed.
        self.options = {
            key: value if isinstance(value, int | str) else getattr(value, "__name__", type(value).__name__)
            for key, value in options.items()
            if key != "keys" and value is not None and value is not False
        }

    def request(self) -> dict[str, Any]:
        arguments = self.arguments[:]
        for place in self._secret_places():
            arguments[place] = _secret(arguments[place])
        return {"args": arguments, "options": self.options} if self.options else {"args": arguments}

    def _secret_places(self) -> Sequence[int]:
        name, arguments = self.name, self.arguments
        if name in _NAMED_VALUES:
            first, behind = _NAMED_VALUES[name]
            if name == "HSET" and arguments and _names_a_secret(arguments[0]):
                return range(2, len(arguments), 2)
            paired = name not in ("HSETEX", "XADD")
            last = 1 if behind == 2 or name == "SET" else len(arguments)
            places = range(first, min(last, len(arguments) - behind), 2 if paired else 1)
            return [place + behind for place in places if _names_a_secret(arguments[place])]
        if name == "AUTH":
            return range(len(arguments))[-1:]
        if name in ("HELLO", "MIGRATE"):
            marks = [at for at, word in enumerate(arguments) if str(word).upper() in ("AUTH", "AUTH2")]
            return range(len(arguments))[marks[0] + 1 : marks[0] + 3] if marks else ()
        if name.startswith("ACL"):
            return [at for at, word in enumerate(arguments) if str(word).startswith((">", "<", "#", "!"))]
        return ()

    def answer(self, reply: Any) -> Any:
        if (first := _NAMED_ANSWERS.get(self.name)) is None:
            return reply
        secret = list(map(_names_a_secret, self.arguments))
        if not any(secret):
            return reply
        if not isinstance(reply, list):
            return _secret(reply)
        whole = any(secret[:first])
        return [
            _secret(item) if whole or is_so else item
            for item, is_so in zip(reply, secret[first:], strict=False)
        ]

    def stub(self, digest: str) -> Any:
        if self.name in ("MGET", "HMGET"):
            return [None] * len(self.arguments[_NAMED_ANSWERS[self.name] :])
        return _READS[self.name] if self.name in _READS else _WRITE_STUBS.get(self.name, 1)


class _Commands:
    """One command, or all of a pipeline's."""

    def __init__(self, client: Any, commands: list[_Command], batch: dict[str, bool] | None = None) -> None:
        self._commands, self._batched = commands, batch is not None
        settings = getattr(client.connection_pool, "connection_kwargs", {})
        self.request: dict[str, Any] = {"db": str(settings.get("db") or 0)}
        if settings.get("decode_responses"):
            self.request["decode_responses"] = True
        if batch is None:
            self.operation = commands[0].name
            self.request |= commands[0].request()
        else:
            self.operation = "pipeline"
            self.request |= batch | {"commands": [{"name": each.name, **each.request()} for each in commands]}
        self.reads = all(command.name in _READS for command in commands)

    def _stub(self, digest: str) -> Any:
        answers = [command.stub(digest) for command in self._commands]
        return answers if self._batched else answers[0]

    def _answer(self, reply: Any) -> Any:
        if self._batched:
            return [command.answer(item) for command, item in zip(self._commands, reply, strict=False)]
        return self._commands[0].answer(reply)

    def run(self, scope: Scope, live: Function) -> Any:
        if scope.replaying:
            return scope.serve(PORT, self.operation, self.request, reads=self.reads, stub=self._stub)
        with scope.record(PORT, self.operation, self.request, reads=self.reads) as call:
            reply = live()
            call.answer(self._answer(reply))
        return reply

    async def arun(self, scope: Scope, live: Function) -> Any:
        if scope.replaying:
            return await scope.aserve(PORT, self.operation, self.request, reads=self.reads, stub=self._stub)
        with scope.record(PORT, self.operation, self.request, reads=self.reads) as call:
            reply = await live()
            call.answer(self._answer(reply))
        return reply


def _follow_watch(client: Any, name: str) -> None:
    """A pipeline runs its commands at once for as long as it watches keys."""
    if replaying() and hasattr(client, "watching") and name in ("WATCH", "UNWATCH", "DISCARD", "EXEC"):
        client.watching = name == "WATCH"


def _command(live: Function, client: Any, /, *args: Any, **options: Any) -> Any:
    if (scope := current()) is None or not args:
        return live(client, *args, **options)
    commands = _Commands(client, [_Command(args, options)])
    reply = commands.run(scope, partial(live, client, *args, **options))
    _follow_watch(client, commands.operation)
    return reply


async def _async_command(live: Function, client: Any, /, *args: Any, **options: Any) -> Any:
    if (scope := current()) is None or not args:
        return await live(client, *args, **options)
    commands = _Commands(client, [_Command(args, options)])
    reply = await commands.arun(scope, partial(live, client, *args, **options))
    _follow_watch(client, commands.operation)
    return reply


def _batch(pipeline: Any, transaction: bool, raise_on_error: bool) -> _Commands:
    commands = [_Command(args, options) for args, options in pipeline.command_stack]
    how = {"transaction": bool(transaction or pipeline.explicit_transaction), "raises": bool(raise_on_error)}
    return _Commands(pipeline, commands, how)


def _pipeline(live: Function, pipeline: Any, raise_on_error: bool = True) -> Any:
    if (scope := current()) is None or not (pipeline.command_stack or pipeline.watching):
        return live(pipeline, raise_on_error)
    commands = _batch(pipeline, pipeline.transaction, raise_on_error)
    if scope.replaying:
        pipeline.reset()
    return commands.run(scope, partial(live, pipeline, raise_on_error))


async def _async_pipeline(live: Function, pipeline: Any, raise_on_error: bool = True) -> Any:
    if (scope := current()) is None or not (pipeline.command_stack or pipeline.watching):
        return await live(pipeline, raise_on_error)
    commands = _batch(pipeline, pipeline.is_transaction, raise_on_error)
    if scope.replaying:
        await pipeline.reset()
    return await commands.arun(scope, partial(live, pipeline, raise_on_error))


def _connect(live: Function, *args: Any, **options: Any) -> Any:
    """Outside a command, as for a client with a single connection."""
    with opening(PORT), unrecorded():
        return None if replaying() else live(*args, **options)


async def _async_connect(live: Function, *args: Any, **options: Any) -> Any:
    with opening(PORT), unrecorded():
        return None if replaying() else await live(*args, **options)


def install() -> None:
    for client, connection, command, pipeline, connect in (
        (redis.client, redis.connection, _command, _pipeline, _connect),
        (redis.asyncio.client, redis.asyncio.connection, _async_command, _async_pipeline, _async_connect),
    ):
        around(client.Redis, "execute_command", command)
        around(client.Pipeline, "immediate_execute_command", command)
        around(client.Pipeline, "execute", pipeline)
        housekeeping(client.Pipeline, "reset")
        around(connection.AbstractConnection, "connect", connect)
        for method in ("disconnect", "can_read", "can_read_destructive"):
            live_only(connection.AbstractConnection, method)
        for method in ("execute_command", "parse_response"):
            uncovered(client.PubSub, method, "Redis pub/sub")
        what = "a Redis command sent on a bare connection (pub/sub, MONITOR or a cluster)"
        uncovered(connection.AbstractConnection, "send_packed_command", what)
