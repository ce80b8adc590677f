"""One app twice, behind the same limit, with and without a shadow."""

from dataclasses import asdict

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Mount, Route

from rewound.limiter import Limiter
from rewound.live import LiveShadow
from rewound.live.asgi import RateLimitMiddleware
from rewound.trace import serialize_trace

POLICY = "gcra 1/1h burst=20"
shadow = LiveShadow(POLICY)


def limited(**options):
    limiter = Limiter(POLICY, **options)
    return RateLimitMiddleware(
        PlainTextResponse("hello"), limiter, key=lambda s: dict(s["headers"])[b"x-user"].decode()
    )


def restart(request):
    shadow.max_steps = int(request.query_params["max_steps"])
    shadow.restart()
    return PlainTextResponse("")


app = Starlette(
    routes=[
        Mount("/plain", limited()),
        Mount("/shadowed", limited(shadow=shadow)),
        Route("/restart", restart, methods=["POST"]),
        Route(
            "/what-if", lambda request: JSONResponse(asdict(shadow.what_if(request.query_params["policy"])))
        ),
        Route("/trace", lambda request: PlainTextResponse(serialize_trace(shadow.trace()))),
    ]
)
