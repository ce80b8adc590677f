"""What the middleware adds to a request. Taps are process-wide, so each variant lives in a process of its own."""

import asyncio
import io
import multiprocessing
import socket
import tempfile
import time

from benchmarks.harness import costs, heading

REQUESTS, ROUNDS = 50, 60


def fastapi_app():
    from fastapi import FastAPI

    api = FastAPI()

    @api.get("/orders/{number}")
    async def order(number: int):
        return {"number": number, "at": time.time()}

    return api


def uvicorn_requests(wrap):
    """The server runs in this thread, whose CPU time is measured. The client runs in another."""
    import uvicorn

    loop, listener = asyncio.new_event_loop(), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(wrap(fastapi_app()), log_level="warning", lifespan="off", timeout_keep_alive=600)
    server = uvicorn.Server(config)
    config.load()
    server.lifespan = config.lifespan_class(config)
    loop.run_until_complete(server.startup([listener]))
    client = socket.create_connection(listener.getsockname())

    def requests():
        for _ in range(REQUESTS):
            client.sendall(b"GET /orders/1 HTTP/1.1\r\nHost: shop\r\n\r\n")
            while not client.recv(4096).endswith(b"}"):
                pass

    return lambda: loop.run_until_complete(loop.run_in_executor(None, requests))


def fastapi_requests(wrap):
    app, loop = wrap(fastapi_app()), asyncio.new_event_loop()

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        assert message.get("status", 200) == 200

    async def requests():
        for _ in range(REQUESTS):
            scope = {"type": "http", "method": "GET", "path": "/orders/1", "query_string": b"", "headers": []}
            await loop.create_task(app(scope, receive, send))  # A server gives each request a task.

    return lambda: loop.run_until_complete(requests())


def flask_requests(wrap):
    from flask import Flask
    from werkzeug.test import create_environ

    site = Flask(__name__)
    site.add_url_rule("/orders/<int:number>", "order", lambda number: {"number": number, "at": time.time()})
    app, environ = wrap(site), create_environ("/orders/1")

    def requests():
        for _ in range(REQUESTS):
            response = app(environ | {"wsgi.input": io.BytesIO()}, lambda status, headers: None)
            assert b"".join(response)
            response.close()

    return requests


def serve(make, sample, folder, pipe):
    """Times a batch whenever it is asked to."""

    def wrap(app):
        if sample is None:
            return app
        from rewound.effects import asgi, wsgi

        return (wsgi if make is flask_requests else asgi).RecordMiddleware(app, folder, sample)

    run = make(wrap)
    while pipe.recv():
        began = time.thread_time()
        run()
        pipe.send((time.thread_time() - began) / REQUESTS)


def best_times(make, samples, folder):
    pipes, best = [], [float("inf")] * len(samples)
    for sample in samples:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=serve, args=(make, sample, folder, theirs)).start()
        pipes.append(ours)
    for _ in range(ROUNDS):
        for index, pipe in enumerate(pipes):
            pipe.send(True)
            best[index] = min(best[index], pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    for child in multiprocessing.active_children():
        child.join()
    return best


if __name__ == "__main__":
    heading("The recording middleware, on a request that does nothing else")
    for name, make in (
        ("FastAPI under uvicorn", uvicorn_requests),
        ("FastAPI with no server", fastapi_requests),
        ("Flask with no server", flask_requests),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            # Two processes with the same code differ by a percent or two, so each side gets three.
            kept, *times = best_times(make, (1.0, *(None, 0.0) * 3), scratch)
        bare, skipped = min(times[::2]), min(times[1::2])
        costs(f"{name}, not sampled", skipped, bare, 1.02)
        costs(f"{name}, recorded, on the request's path", kept, bare)
