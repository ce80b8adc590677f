"""gRPC clients. An RPC is one call, which all its responses answer, and one more for each request that it streams."""

from rewound.effects.adapters.grpc import aio, channels, threaded


def install() -> None:
    channels.install()
    threaded.install()
    aio.install()
