"""A reader explores a database, and an editor logs in, makes a token and writes through the API."""

import time

from apps.browser import find
from apps.journeys import Visit

PAGES = ("/", "/garden", "/garden/plants", "/garden/plants/7", "/garden/beds/1", "/garden/tall?least=80")


def explore(visit: Visit) -> None:
    reader = visit.browser("reader")
    for url in (*PAGES, "/-/versions.json", "/-/settings.json", "/-/static/app.css", "/garden/-/schema"):
        reader.get(url)
    for query in ("_facet=bed", "_search=rose", "height__gt=85&_sort_desc=height"):
        reader.get(f"/garden/plants?{query}", has="rose")
    reader.get(reader.get("/garden/plants.json?_size=20&_extra=count").json()["next_url"])
    reader.get("/garden/plants.csv?_stream=on&_labels=on", has="moss 248")
    reader.get("/garden/-/query", params={"sql": "select bed, avg(height) from plants group by bed"})
    reader.get(
        "/garden/-/query.json", params={"sql": "select name from beds where id = :id", "id": 2}, has="bed 2"
    )


def make_mistakes(visit: Visit) -> None:
    reader = visit.browser("reader")
    reader.get("/garden/weeds", 404)
    reader.get("/garden/plants/9999", 404)
    reader.get("/garden/plants.json?_size=many", 400)
    reader.get("/garden/-/query.json", 400, params={"sql": "select colour from plants"})
    reader.get("/garden/costs", 403)
    reader.post("/garden/plants/-/insert", 403, json={"row": {"name": "weed"}})


def log_in(visit: Visit) -> None:
    editor = visit.browser("editor")
    page = editor.get("/-/login")
    editor.submit(page, {"username": "editor-1", "password": "wrong"}, 200, has="Invalid")
    editor.follow(editor.submit(page, {"username": "editor-1", "password": visit.secrets["editor"]}, 302))
    editor.get("/garden/costs", has="seeds")
    page = editor.submit(editor.get("/-/create-token"), {"expire_type": "hours", "expire_duration": 2}, 200)
    visit.notes["token"] = find(page, r"(dstok_[\w.-]+)")


def write(visit: Visit) -> None:
    script = visit.browser("script", {"Authorization": f"Bearer {visit.notes['token']}"})
    name = f"harvest_{visit.number}"
    table, rows = f"/garden/{name}", [{"id": n, "crop": f"crop {n}", "grams": n * 40} for n in range(1, 31)]
    script.get("/-/actor.json", has="editor-1")
    script.post("/garden/-/create", 201, json={"table": name, "rows": rows, "pk": "id"})
    script.post(f"{table}/-/insert", 201, json={"row": {"crop": "beans", "grams": 300}, "return": True})
    script.post(f"{table}/-/insert", 400, json={"row": rows[0]})
    script.post(f"{table}/-/upsert", 200, json={"rows": [{"id": 2, "grams": 85}]})
    script.post(f"{table}/3/-/update", 200, json={"update": {"note": "late"}, "alter": True})
    script.post(f"{table}/4/-/delete", 200, json={})
    script.get(f"{table}.json", has="late")
    visit.browser("reader").get(table, has="beans")
    script.post(f"{table}/-/drop", 200, json={"confirm": True})
    time.sleep(1.1)  # The list of tables is refreshed once a second at most, and must not depend on speed.
    script.get(f"{table}.json", 404)


def log_out(visit: Visit) -> None:
    editor = visit.browser("editor")
    editor.follow(editor.submit(editor.get("/-/logout"), {}, 302, action="/-/logout"))
    editor.get("/garden/costs", 403)


def return_to_warm_pages(visit: Visit) -> None:
    for url in PAGES:
        visit.browser("reader").get(url)


JOURNEY = (explore, make_mistakes, log_in, write, log_out, return_to_warm_pages)
