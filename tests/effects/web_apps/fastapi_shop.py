from rewound.effects.asgi import RecordMiddleware

# isort: split
import asyncio
import os
import ssl
import time
import uuid
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
import jwt
from fastapi import Depends, FastAPI, Form, Header, Request
from starlette.middleware.sessions import SessionMiddleware

PLAIN, SECURE, KEY = os.environ["PLAIN"], os.environ["SECURE"], os.environ["SIGNING_KEY"]


@asynccontextmanager
async def lifespan(app):
    async with httpx.AsyncClient(
        verify=ssl.create_default_context(cafile=os.environ["CA"]), trust_env=False
    ) as client:
        yield {"client": client, "currency": (await client.get(f"{PLAIN}/settings")).json()["currency"]}


api = FastAPI(lifespan=lifespan)
api.add_middleware(SessionMiddleware, secret_key=KEY)


def signed_in(request: Request, authorization: Annotated[str, Header()] = ""):
    if authorization:
        return jwt.decode(authorization.removeprefix("Bearer "), KEY, algorithms=["HS256"])["sub"]
    return request.session["user"]


@api.post("/login")
def login(request: Request, user: Annotated[str, Form()], password: Annotated[str, Form()]):
    request.session["user"] = user
    return {"access_token": jwt.encode({"sub": user, "exp": int(time.time()) + 86400}, KEY)}


async def look_up(client, path, delay):
    await asyncio.sleep(delay)
    return (await client.get(f"{PLAIN}/{path}")).json()["path"]


@api.post("/checkout")
async def checkout(request: Request, order: dict, user: Annotated[str, Depends(signed_in)], api_key: str):
    client, cents = request.state.client, order["cents"]
    # begin
    found = await asyncio.gather(look_up(client, "stock", 0), look_up(client, "price", 0.002))
    headers = {"Idempotency-Key": str(uuid.uuid4()), "X-Tier": "gold", "X-Api-Key": os.environ["PAY_KEY"]}
    charge = {"cents": cents, "card": order["card"], "password": order["password"]}
    paid = (await client.post(f"{SECURE}/charge", json=charge, headers=headers)).json()
    receipt = {"user": user, "token": paid["token"]}
    await client.post(f"{PLAIN}/receipt", data=receipt, params={"api_key": api_key})
    await client.post(f"{PLAIN}/ship", json={"user": user})
    return {"total": cents, "currency": request.state.currency, "found": found, "token": paid["token"]}


app = RecordMiddleware(api, "recordings/", sample=1.0)
