from rewound.effects.wsgi import RecordMiddleware

# isort: split
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import jwt
import requests
from flask import Flask, request, session

PLAIN, SECURE, KEY = os.environ["PLAIN"], os.environ["SECURE"], os.environ["SIGNING_KEY"]
client = requests.Session()
client.verify, client.trust_env = os.environ["CA"], False
CURRENCY = client.get(f"{PLAIN}/settings").json()["currency"]
pool = ThreadPoolExecutor(4)
app = Flask(__name__)
app.secret_key = KEY
app.wsgi_app = RecordMiddleware(app.wsgi_app, "recordings/", sample=1.0)


def signed_in():
    if authorization := request.headers.get("Authorization"):
        return jwt.decode(authorization.removeprefix("Bearer "), KEY, algorithms=["HS256"])["sub"]
    return session["user"]


@app.post("/login")
def login():
    user = session["user"] = request.form["user"]
    return {"access_token": jwt.encode({"sub": user, "exp": int(time.time()) + 86400}, KEY)}


def look_up(path, delay):
    time.sleep(delay)
    return client.get(f"{PLAIN}/{path}").json()["path"]


@app.post("/checkout")
def checkout():
    user, order, api_key = signed_in(), request.json, request.args["api_key"]
    cents = order["cents"]
    # begin
    found = [job.result() for job in (pool.submit(look_up, "stock", 0), pool.submit(look_up, "price", 0.002))]
    headers = {"Idempotency-Key": str(uuid.uuid4()), "X-Tier": "gold", "X-Api-Key": os.environ["PAY_KEY"]}
    charge = {"cents": cents, "card": order["card"], "password": order["password"]}
    paid = client.post(f"{SECURE}/charge", json=charge, headers=headers).json()
    receipt = {"user": user, "token": paid["token"]}
    client.post(f"{PLAIN}/receipt", data=receipt, params={"api_key": api_key})
    client.post(f"{PLAIN}/ship", json={"user": user})
    return {"total": cents, "currency": CURRENCY, "found": found, "token": paid["token"]}
