"""A speaker proposes a talk, and an organiser reviews, accepts and schedules it. The worker sends every mail."""

from apps.browser import Browser, find
from apps.journeys import Visit

ORGANISER = "organiser-1@example.test"
PUBLIC, ORGA, API = "/days", "/orga/event/days", "/api/events/days"


def look_around(visit: Visit) -> None:
    guest = visit.browser("guest")
    for url in ("/", "/robots.txt", "/healthcheck/", f"{PUBLIC}/", f"{PUBLIC}/cfp", "/api/events/"):
        guest.get(url)
    guest.get("/no-such-event/", 404)
    guest.get(f"{ORGA}/", 302, has="/login/")
    guest.get(f"{API}/reviews/", 401)


def propose(visit: Visit) -> None:
    speaker, password = visit.browser("speaker"), visit.secrets["speaker"]
    page = speaker.follow(speaker.get(f"{PUBLIC}/submit/", 302))
    speaker.submit(page, {"title": ""}, 200, has="required")
    page = speaker.follow(speaker.submit(page, {"title": _title(visit), "abstract": "On *digging*."}, 302))
    account = {"register_name": f"speaker-{visit.number}", "register_email": _address(visit)}
    account |= {"register_password": password, "register_password_repeat": password}
    page = speaker.follow(speaker.submit(page, account, 302))
    page = speaker.follow(speaker.submit(page, {"biography": "Keeps a garden."}, 302), has=_title(visit))
    visit.notes["talk"] = talk = visit.mailbox.read(_address(visit), r"/me/submissions/(\w+)/")
    page = speaker.get(f"{PUBLIC}/me/submissions/{talk}/")
    speaker.submit(page, {"abstract": "On *digging* and sowing."}, 302)
    partner = f"partner-{visit.number}@example.test"
    speaker.submit(speaker.get(f"{PUBLIC}/me/submissions/{talk}/invite"), {"speaker": partner}, 302)
    visit.mailbox.read(partner, "/invitation/")
    speaker.submit(page, {}, 302, action="/logout")


def review(visit: Visit) -> None:
    organiser, talk = visit.browser("organiser"), f"{ORGA}/submissions/{visit.notes['talk']}"
    page = organiser.get("/orga/login/")
    organiser.submit(page, {"login_email": ORGANISER, "login_password": "wrong"}, 200, has="No user account")
    organiser.submit(page, {"login_email": ORGANISER, "login_password": visit.secrets["organiser"]}, 302)
    organiser.get(f"{ORGA}/")
    organiser.get(f"{ORGA}/submissions/?q=spades", has=_title(visit))
    organiser.submit(organiser.get(f"{talk}/comments/"), {"text": "Fits the first day."}, 302)
    review = {"submission": visit.notes["talk"], "text": "Clear and short."}
    _script(visit).post(f"{API}/reviews/", 201, json=review)
    organiser.get(f"{ORGA}/reviews/", has=_title(visit))
    _script(visit).post(f"{API}/submissions/{visit.notes['talk']}/accept/", 200)
    _agree(organiser, f"{ORGA}/mails/outbox/send")
    visit.notes["confirm"] = visit.mailbox.read(_address(visit), rf"{PUBLIC}/me/submissions/\w+/confirm")


def reset_password_and_confirm(visit: Visit) -> None:
    speaker, password = visit.browser("speaker elsewhere"), visit.secrets["speaker_reset"]
    speaker.submit(speaker.get(f"{PUBLIC}/reset"), {"login_email": _address(visit)}, 302)
    page = speaker.get(visit.mailbox.read(_address(visit), rf"{PUBLIC}/reset/\w+"))
    page = speaker.follow(speaker.submit(page, {"password": password, "password_repeat": password}, 302))
    speaker.submit(page, {"login_email": _address(visit), "login_password": password}, 302)
    _agree(speaker, visit.notes["confirm"])
    speaker.get(f"{PUBLIC}/me/mails/", has=_title(visit))


def schedule(visit: Visit) -> None:
    script, organiser = _script(visit), visit.browser("organiser")
    script.post(f"{API}/rooms/", 400, json={})
    room = script.post(f"{API}/rooms/", 201, json={"name": f"Shed {visit.number}", "capacity": 40}).json()
    wip = script.get(f"{API}/schedules/wip/").json()["id"]
    (slot,) = script.get(f"{API}/slots/?schedule={wip}&submission={visit.notes['talk']}").json()["results"]
    place = {"room": room["id"], "start": "2040-05-01T10:00:00Z"}
    script.request("PATCH", f"{API}/slots/{slot['id']}/", 200, json=place)
    # The worker now looks for unreleased changes. It has done so once a later mail is here.
    colleague = f"colleague-{visit.number}@example.test"
    team = script.get("/api/organisers/club/teams/").json()["results"][0]["id"]
    script.post(f"/api/organisers/club/teams/{team}/invite/", 201, json={"email": colleague})
    visit.mailbox.read(colleague, "/orga/invitation/")
    release = {"version": f"v{visit.number}", "notify_speakers": "on"}
    organiser.submit(organiser.get(f"{ORGA}/schedule/release"), release, 302)
    _agree(organiser, f"{ORGA}/mails/outbox/send")
    visit.mailbox.read(_address(visit), f"Shed {visit.number}")


def read_schedule(visit: Visit) -> None:
    guest, talk = visit.browser("guest", {"Accept": "text/html"}), f"{PUBLIC}/talk/{visit.notes['talk']}"
    for url in (
        f"{talk}/",
        f"{talk}.ics",
        f"{PUBLIC}/schedule/nojs",
        f"{PUBLIC}/speaker/",
        f"{API}/submissions/",
    ):
        guest.get(url, has=_title(visit))
    for kind in ("json", "xml"):
        guest.get(f"{PUBLIC}/schedule/export/schedule.{kind}", has=_title(visit))
    guest.get(f"{PUBLIC}/schedule/feed.xml", has=f"v{visit.number}")


def return_to_warm_pages(visit: Visit) -> None:
    for url in (f"{PUBLIC}/", f"{PUBLIC}/cfp", f"{ORGA}/", f"{ORGA}/submissions/"):
        visit.browser("organiser").get(url)


def _title(visit: Visit) -> str:
    return f"Spades part {visit.number}"


def _address(visit: Visit) -> str:
    return f"speaker-{visit.number}@example.test"


def _script(visit: Visit) -> Browser:
    return visit.browser("script", {"Authorization": f"Token {visit.secrets['api']}"})


def _agree(user: Browser, url: str) -> None:
    """Posts a page's form that has no fields and no address, which `submit` cannot tell from the logout's."""
    token = find(user.get(url), r"csrfmiddlewaretoken[^>]*?value=\W?(\w+)")
    user.post(url, 302, data={"csrfmiddlewaretoken": token})


JOURNEY = (
    look_around,
    propose,
    review,
    reset_password_and_confirm,
    schedule,
    read_schedule,
    return_to_warm_pages,
)
