"""An administrator makes an API key and a client, and a user signs up to that client through OAuth.

Addresses are at example.com, since the app refuses those under .test. Mail is read from the queue: the worker
that would send it does not run, because its writes make the server's fail now and then on SQLite.
"""

import json

import httpx
import redis

from apps.browser import Browser, StepError, find
from apps.journeys import Visit
from apps.processes import LOOPBACK

ADMIN, CLIENT_ID = "admin-1@example.com", "dashboard"
CALLBACK = (
    "http://localhost/client/callback"  # The journey reads the code from the redirect, and stops there.
)
ADMIN_PAGES = ("/admin/users/", "/admin/clients/", "/admin/tenants/", "/admin/access-control/roles/")


def discover(visit: Visit) -> None:
    client = visit.browser("client")
    client.get("/.well-known/openid-configuration")
    client.get("/.well-known/jwks.json")
    client.get("/authorize?response_type=code&client_id=nobody", 400)
    client.get("/api/userinfo", 401)
    client.get("/admin/api/users/", 401)
    client.get("/no/such/page", 404)


def make_api_key(visit: Visit) -> None:
    admin = visit.browser("admin")
    login = admin.follow(admin.follow(admin.get("/admin/auth/login", 302), 302))
    admin.submit(login, {"email": ADMIN, "password": "wrong"}, 400)
    signed_in = admin.submit(login, {"email": ADMIN, "password": visit.secrets["admin"]}, 302)
    callback = admin.follow(admin.follow(signed_in, 302), 302, has="/admin/auth/callback")
    admin.follow(callback, 302)
    for url in ADMIN_PAGES:
        admin.get(url)
    page = admin.submit(admin.get("/admin/api-keys/create"), {"name": f"key-{visit.number}"}, 201)
    visit.notes["key"] = find(page, r"<pre[^>]*>([\w-]+)</pre>")


def set_up_client(visit: Visit) -> None:
    script, name = _script(visit), f"client-{visit.number}"
    tenant = script.get("/admin/api/tenants/").json()["results"][0]["id"]
    fields = {"name": name, "first_party": False, "client_type": "confidential", "tenant_id": tenant}
    script.post("/admin/api/clients/", 422, json=fields)
    visit.notes["client"] = script.post(
        "/admin/api/clients/", 201, json=fields | {"redirect_uris": [CALLBACK]}
    ).json()
    fields = {"name": "Read notes", "codename": f"notes-{visit.number}:read"}
    permission = script.post("/admin/api/permissions/", 201, json=fields).json()["id"]
    script.post("/admin/api/permissions/", 400, json=fields)
    visit.notes["permission"] = permission
    fields = {"name": f"reader-{visit.number}", "granted_by_default": False, "permissions": [permission]}
    script.post("/admin/api/roles/", 201, json=fields)


def sign_up(visit: Visit) -> None:
    user = visit.browser("user")
    _authorize(visit, user)
    page = user.get("/register")
    user.submit(page, {"email": _address(visit), "password": "short"}, 400)
    registered = user.submit(page, {"email": _address(visit), "password": visit.secrets["user"]}, 302)
    page = user.follow(user.follow(registered, 302))
    user.submit(page, {"code": "WRONG1"}, 400)
    code = _queued(visit, "on_email_verification_requested")
    consent = user.follow(user.submit(page, {"code": code}, 302))
    callback = user.submit(consent, {"allow": "Allow"}, 302, has=CALLBACK)
    visit.notes["code"] = httpx.URL(callback.headers["location"]).params["code"]


def use_tokens(visit: Visit) -> None:
    client, auth = (
        visit.browser("client"),
        tuple(visit.notes["client"][k] for k in ("client_id", "client_secret")),
    )
    code = {"grant_type": "authorization_code", "code": visit.notes["code"], "redirect_uri": CALLBACK}
    tokens = client.post("/api/token", 200, data=code, auth=auth).json()
    grant = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
    renewed = client.post("/api/token", 200, data=grant, auth=auth).json()
    first, headers = ({"Authorization": f"Bearer {each['access_token']}"} for each in (tokens, renewed))
    visit.notes["user"] = client.get("/api/userinfo", headers=headers, has=_address(visit)).json()["sub"]
    client.request("PATCH", "/api/profile", 200, headers=headers, json={"fields": {}})
    change = {"password": visit.secrets["user_changed"]}
    client.request("PATCH", "/api/password", 403, headers=headers, json=change)  # It takes a fresh login.
    client.request("PATCH", "/api/password", 200, headers=first, json=change)
    client.post(
        "/api/token", 400, data=code, auth=auth
    )  # Last, since the app spends a code after responding.


def reset_password(visit: Visit) -> None:
    user, password = visit.browser("user elsewhere"), visit.secrets["user_reset"]
    _authorize(visit, user)
    user.submit(user.get("/forgot"), {"email": _address(visit)}, 200)
    link = _queued(visit, "on_after_forgot_password")
    login = user.follow(user.submit(user.get(link), {"password": password}, 302))
    signed_in = user.submit(login, {"email": _address(visit), "password": password}, 302)
    user.follow(user.follow(signed_in, 302), 302, has=CALLBACK)
    user.get("/", has=_address(visit))
    user.get("/logout", 302, params={"redirect_uri": CALLBACK})


def manage_user(visit: Visit) -> None:
    script, user = _script(visit), f"/admin/api/users/{visit.notes['user']}"
    script.post(f"{user}/permissions", 201, json={"id": visit.notes["permission"]})
    script.get(f"{user}/permissions", has="Read notes")
    script.request("PATCH", user, 200, json={"email": f"moved-{visit.number}@example.com"})
    script.get("/admin/api/users/?query=moved", has=f"moved-{visit.number}")
    script.request("DELETE", user, 204)
    script.get(user, 404)


def return_to_warm_pages(visit: Visit) -> None:
    for url in (*ADMIN_PAGES, "/.well-known/openid-configuration", "/.well-known/jwks.json"):
        visit.browser("admin").get(url)


def _address(visit: Visit) -> str:
    return f"user-{visit.number}@example.com"


def _queued(visit: Visit, task: str) -> str:
    """The code or link in the newest mail of this kind in the queue."""
    with redis.Redis(LOOPBACK, visit.site.ports["redis"], protocol=2) as queue:
        jobs = [
            job for job in map(json.loads, queue.hvals("dramatiq:default.msgs")) if job["actor_name"] == task
        ]
    if not jobs:
        raise StepError(f"{task} was not queued")
    return max(jobs, key=lambda job: job["message_timestamp"])["args"][-1]


def _script(visit: Visit) -> Browser:
    return visit.browser("script", {"Authorization": f"Bearer {visit.notes['key']}"})


def _authorize(visit: Visit, user: Browser) -> None:
    query = {
        "response_type": "code",
        "client_id": visit.notes["client"]["client_id"],
        "redirect_uri": CALLBACK,
    }
    user.follow(user.get("/authorize", 302, params=query | {"scope": "openid offline_access"}))


JOURNEY = (
    discover,
    make_api_key,
    set_up_client,
    sign_up,
    use_tokens,
    reset_password,
    manage_user,
    return_to_warm_pages,
)
