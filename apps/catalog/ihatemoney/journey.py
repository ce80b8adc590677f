"""Members of a household share their bills, through the pages and through the API."""

import json
import re

from apps.browser import Browser, find
from apps.journeys import Visit


def look_around(visit: Visit) -> None:
    owner = _browser(visit, "owner")
    for url in ("/", "/mobile", "/healthcheck", "/favicon.ico", "/api/currencies"):
        owner.get(url)
    owner.get("/no/such/page/here", 404)
    owner.get("/dashboard", 303, has="/admin")


def create_project(visit: Visit) -> None:
    owner, name = _browser(visit, "owner"), _project(visit)
    page, fields = owner.get("/create"), {"id": name, "name": name, "password": visit.secrets["project"]}
    owner.submit(page, fields | {"contact_email": "nowhere"}, 200, has="Invalid email")
    owner.follow(owner.submit(page, fields | {"contact_email": f"{name}@example.test"}, 302))
    visit.mailbox.read(f"{name}@example.test", name)
    page = owner.get(f"/{name}/members/add")
    for member in ("member-1", "member-2", "member-3"):
        owner.submit(page, {"name": member}, 302, action="/members/add")
    owner.submit(page, {"name": "member-1"}, 200, action="/members/add")
    fields = {"current_password": visit.secrets["project"], "default_currency": "EUR"}
    owner.submit(owner.get(f"/{name}/edit"), fields, 302)


def add_bills(visit: Visit) -> None:
    owner, name = _browser(visit, "owner"), _project(visit)
    page = owner.get(f"/{name}/add")
    payer = find(owner.get(f"/{name}/"), r"/members/(\d+)/edit")
    for what, amount in (("Bread", "4.20"), ("Train", "2*18"), ("Soap", "3,5")):
        owner.submit(page, {"what": what, "amount": amount, "payer": payer}, 302)
    owner.submit(page, {"what": "", "amount": "1"}, 200, has="required")
    listing = owner.get(f"/{name}/", has="Train")
    first, second, *_ = sorted(set(re.findall(rf"/{name}/edit/(\d+)", listing.text)), key=int)
    owner.submit(owner.get(f"/{name}/edit/{first}"), {"what": "Rye bread", "amount": "4.80"}, 302)
    owner.submit(listing, {}, 302, action=f"/delete/{second}")
    owner.get(find(listing, r'(/[^"/]+/feed/[^"]+)"'), has="Rye bread")
    owner.get(f"/{name}/export/bills.csv", has="Soap")
    bill = owner.get(f"/{name}/export/bills.json").json()[0] | {"what": "Lamp"}
    upload = {"file": ("bills.json", json.dumps([bill]).encode(), "application/json")}
    owner.follow(owner.submit(owner.get(f"/{name}/edit"), {}, 302, files=upload), has="Lamp")
    fields = {"current_password": visit.secrets["project"], "default_currency": "GBP"}
    owner.submit(owner.get(f"/{name}/edit"), fields, 200, has="Cannot change project currency")


def invite(visit: Visit) -> None:
    owner, guest, name = _browser(visit, "owner"), _browser(visit, "guest"), _project(visit)
    address = f"guest-{visit.number}@example.test"
    owner.submit(owner.get(f"/{name}/invite"), {"emails": address}, 302)
    guest.get(f"/{name}/", 303, has="/authenticate")
    guest.follow(guest.get(visit.mailbox.read(address, rf"/{name}/join/[\w.-]*[\w-]"), 302))
    # A fault of the app's own: in a project with a currency, this fetches the exchange rates and then crashes.
    guest.submit(guest.get(f"/{name}/settle_bills"), {}, 500, action="/settle")
    guest.follow(guest.get("/lang/fr", 302))
    guest.submit(guest.get(f"/{name}/"), {}, 302, action="/exit")


def reset_password(visit: Visit) -> None:
    member, name, password = _browser(visit, "member"), _project(visit), visit.secrets["project_reset"]
    page = member.get(f"/authenticate?project_id={name}")
    member.submit(page, {"id": name, "password": "wrong"}, 200)
    member.follow(member.submit(member.get("/password-reminder"), {"id": name}, 302))
    link = visit.mailbox.read(f"{name}@example.test", r"/reset-password\?token=[\w.-]*[\w-]")
    member.submit(member.get(link), {"password": password, "password_confirmation": password}, 302)
    member.follow(member.submit(page, {"id": name, "password": password}, 302), has="Soap")


def use_api(visit: Visit) -> None:
    client, name, password = _browser(visit, "script"), f"trip-{visit.number}", visit.secrets["api_project"]
    fields = {"id": name, "name": name, "password": password, "contact_email": f"{name}@example.test"}
    client.post("/api/projects", 201, json=fields)
    client.post("/api/projects", 400, json=fields)
    base = f"/api/projects/{name}"
    client.get(base, 401, auth=(name, "wrong"))
    token = client.get(f"{base}/token", auth=(name, password)).json()["token"]
    client = visit.browser("script with a token", {"Authorization": f"Bearer {token}"})
    members = [client.post(f"{base}/members", 201, json={"name": f"member-{n}"}).json() for n in (1, 2)]
    bill = {"date": "2026-03-02", "what": "Tent", "payer": members[0], "payed_for": members, "amount": "90"}
    address = f"{base}/bills/{client.post(f'{base}/bills', 201, json=bill).json()}"
    client.request("PUT", address, 200, json=bill | {"amount": "95"})
    for url in (base, f"{base}/bills", f"{base}/statistics"):
        client.get(url)
    client.request("DELETE", address, 200)
    client.get(address, 404)


def administer(visit: Visit) -> None:
    admin = _browser(visit, "admin")
    page = admin.get("/admin?goto=/dashboard")
    admin.submit(page, {"admin_password": "wrong"}, 200)
    page = admin.follow(admin.submit(page, {"admin_password": visit.secrets["admin"]}, 302))
    admin.submit(page, {}, 302, action=f"/dashboard/trip-{visit.number}/delete")


def return_to_warm_pages(visit: Visit) -> None:
    for page in ("", "settle_bills", "statistics", "history") * 2:
        _browser(visit, "member").get(f"/{_project(visit)}/{page}")


def _project(visit: Visit) -> str:
    return f"house-{visit.number}"


def _browser(visit: Visit, user: str) -> Browser:
    """Each round comes from another address, as a proxy would report it: the app limits logins by address."""
    return visit.browser(user, {"X-Forwarded-For": f"2001:db8::{visit.number:x}"})


JOURNEY = (
    look_around,
    create_project,
    add_bills,
    invite,
    reset_password,
    use_api,
    administer,
    return_to_warm_pages,
)
