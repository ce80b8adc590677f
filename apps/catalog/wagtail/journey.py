"""Readers browse, an administrator adds an editor, and the editor's article goes through review."""

import json
from collections.abc import Callable
from itertools import cycle, islice

from apps.browser import Browser, find
from apps.journeys import Visit
from apps.uploads import png

HOME, CONTACT, FIRST_ARTICLE = 3, 4, 5  # The seeded pages' ids.
EDITORS = 2  # The group's id.
PUBLIC_PAGES = ("/", "/article-1/", "/article-2/", "/contact/", "/search/?query=garden", "/api/pages/")
ADMIN_PAGES = (
    "/admin/",
    f"/admin/pages/{HOME}/",
    f"/admin/pages/{FIRST_ARTICLE}/edit/",
    f"/admin/pages/{FIRST_ARTICLE}/history/",
    "/admin/images/",
    "/admin/users/",
)


def read(visit: Visit) -> None:
    reader = visit.browser("reader")
    for url in (*PUBLIC_PAGES, "/sitemap.xml", f"/api/pages/{FIRST_ARTICLE}/"):
        reader.get(url)
    reader.get("/article-1", 301)
    reader.get("/no-such-page/", 404)
    reader.get("/api/pages/?limit=many", 400)
    reader.get("/admin/", 302, has="/admin/login/")


def write_in(visit: Visit) -> None:
    reader = visit.browser("reader")
    page = reader.get("/contact/")
    reader.submit(page, {"address": "nowhere", "message": "Hello"}, 200, has="valid email")
    fields = {"address": f"reader-{visit.number}@example.test", "message": "When is the garden open?"}
    reader.submit(page, fields, 200, has="was sent")
    visit.mailbox.read("desk@example.test", fields["address"])
    visit.browser("stranger").post("/contact/", 403, data=fields)


def add_editor(visit: Visit) -> None:
    admin, name = visit.browser("admin"), f"editor-{visit.number}"
    admin.submit(admin.get("/admin/login/"), {"username": "admin-1", "password": "wrong"}, 200)
    _log_in(admin, "admin-1", visit.secrets["admin"])
    fields = {"username": name, "email": f"{name}@example.test", "first_name": "Editor", "last_name": name}
    fields |= {"password1": visit.secrets["editor"], "password2": visit.secrets["editor"], "groups": EDITORS}
    admin.follow(admin.submit(admin.get("/admin/users/new/"), fields, 302), has=name)


def upload(visit: Visit) -> None:
    editor, number = visit.browser("editor"), visit.number
    _log_in(editor, f"editor-{number}", visit.secrets["editor"])
    editor.get("/admin/users/", 302)
    page = editor.get("/admin/images/add/")
    editor.submit(page, {"title": "Broken"}, 200, files={"file": ("broken.png", b"no picture")})
    picture = {"file": (f"picture-{number}.png", png(number))}
    listing = editor.follow(editor.submit(page, {"title": f"Picture {number}"}, 302, files=picture))
    visit.notes["picture"] = find(listing, r"/admin/images/(\d+)/")
    editor.get(f"/admin/images/{visit.notes['picture']}/")
    page, document = editor.get("/admin/documents/add/"), {"file": (f"plan-{number}.txt", b"Sow in March.")}
    listing = editor.follow(editor.submit(page, {"title": f"Plan {number}"}, 302, files=document))
    visit.browser("reader").get(find(listing, rf'"(/documents/\d+/plan-{number}.txt)"'), has="March")


def publish(visit: Visit) -> None:
    editor, admin, reader = map(visit.browser, ("editor", "admin", "reader"))
    slug = f"news-{visit.number}"
    page = editor.get(f"/admin/pages/add/articles/article/{HOME}/")
    editor.submit(page, {"title": "Twice", "slug": "article-1"}, 200, has="already in use")
    fields = {"title": f"News {visit.number}", "slug": slug, "picture": visit.notes["picture"]}
    draft = editor.follow(editor.submit(page, fields | {"body": _rich_text("The pond is full.")}, 302))
    visit.notes["page"] = address = draft.url.path.removesuffix("edit/")
    reader.get(f"/{slug}/", 404)
    editor.get(f"{address}view_draft/", has="pond")
    editor.submit(draft, {"body": _rich_text("The pond has frogs."), "action-submit": "1"}, 302)
    visit.mailbox.read("admin-1@example.test", fields["title"])
    admin.follow(admin.submit(admin.get(f"{address}edit/"), {"action-publish": "1"}, 302))
    reader.get(f"/{slug}/", has="frogs")
    reader.get(f"/{slug}/", has="fill-200x100")
    reader.get("/search/?query=frogs", has=fields["title"])
    reader.get("/api/images/")


def administer(visit: Visit) -> None:
    admin, reader, address = visit.browser("admin"), visit.browser("reader"), visit.notes["page"]
    for url in (f"{address}history/", "/admin/pages/search/?q=news", "/admin/reports/site-history/"):
        admin.get(url)
    admin.get(f"/admin/forms/submissions/{CONTACT}/?export=csv", has="garden open")
    fields = {"old_path": f"/old-{visit.number}", "redirect_link": "http://localhost/article-1/"}
    admin.submit(admin.get("/admin/redirects/add/"), fields, 302)
    reader.get(f"/old-{visit.number}/", 301, has="/article-1/")
    admin.submit(admin.get(f"{address}unpublish/"), {}, 302, action="unpublish")
    reader.get(f"/news-{visit.number}/", 404)
    admin.get("/admin/pages/999999/edit/", 404)


def reset_password(visit: Visit) -> None:
    editor, name = visit.browser("editor elsewhere"), f"editor-{visit.number}"
    editor.submit(editor.get("/admin/password_reset/"), {"email": f"{name}@example.test"}, 302)
    link = visit.mailbox.read(f"{name}@example.test", r"/admin/password_reset/confirm/\S+")
    password = visit.secrets["editor_reset"]
    page = editor.follow(editor.get(link, 302))
    editor.submit(page, {"new_password1": password, "new_password2": password}, 302)
    _log_in(editor, name, password)
    visit.browser("editor").get("/admin/", 302, has="/admin/login/")


def return_to_warm_pages(visit: Visit) -> None:
    for user, urls in (("reader", PUBLIC_PAGES), ("admin", ADMIN_PAGES)):
        for url in urls:
            visit.browser(user).get(url)


def pages(count: int) -> Callable[[Visit], None]:
    """A chapter of exactly `count` requests, for benchmarks: three to log in, then public and admin pages by turns."""

    def browse(visit: Visit) -> None:
        _log_in(visit.browser("admin"), "admin-1", visit.secrets["admin"])
        urls = (url for pair in zip(PUBLIC_PAGES, ADMIN_PAGES, strict=True) for url in pair)
        for url in islice(cycle(urls), count - 3):
            visit.browser("admin" if url in ADMIN_PAGES else "reader").get(url)

    return browse


def _log_in(browser: Browser, name: str, password: str) -> None:
    browser.follow(
        browser.submit(browser.get("/admin/login/"), {"username": name, "password": password}, 302)
    )


def _rich_text(text: str) -> str:
    block = {"key": "block", "type": "unstyled", "depth": 0, "inlineStyleRanges": [], "entityRanges": []}
    return json.dumps({"blocks": [block | {"text": text}], "entityMap": {}})


JOURNEY = (read, write_in, add_editor, upload, publish, administer, reset_password, return_to_warm_pages)
