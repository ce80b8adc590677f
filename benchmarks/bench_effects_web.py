"""What the middleware adds to a request. Taps are process-wide, so each variant lives in a process of its own."""

import asyncio
import io
import multiprocessing
import tempfile
import time

from benchmarks.harness import costs, heading

REQUESTS, ROUNDS = 50, 150


def fastapi_requests(wrap):
    from fastapi import FastAPI

    api = FastAPI()

    @api.get("/orders/{number}")
    async def order(number: int):
        return {"number": number, "at": time.time()}

    app, loop = wrap(api), asyncio.new_event_loop()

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
    """Times a batch whenever it is asked to, with no server and no socket: nothing hides the middleware's share."""

    def wrap(app):
        if sample is None:
            return app
        from rewound.effects import asgi, wsgi

        return (asgi if make is fastapi_requests else wsgi).RecordMiddleware(app, folder, sample)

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
    for name, make in (("FastAPI", fastapi_requests), ("Flask", flask_requests)):
        with tempfile.TemporaryDirectory() as scratch:
            bare, skipped, kept = best_times(make, (None, 0.0, 1.0), scratch)
        costs(f"{name}, not sampled", skipped, bare, 1.02)
        costs(f"{name}, recorded, on the request's path", kept, bare)
