"""The parts of `make apps` that judge. They need none of the applications."""

from types import SimpleNamespace

import httpx

from apps.browser import Step, StepError
from apps.forms import forms
from apps.journeys import Transcript, drive
from apps.measure import Result
from apps.sameness import changed
from apps.table import text


def run(body, status=200, **headers):
    response = httpx.Response(
        status, text=body, headers=headers, request=httpx.Request("GET", "http://localhost/")
    )
    return Transcript({(1, "read", 0): Step(response, 0)})


def test_what_differs_between_plain_runs_is_masked():
    assert changed(run("id a1 at 09:00"), run("id b2 at 09:00"), run("id c3 at 09:01")) == []


def test_a_change_beside_a_masked_word_is_reported():
    assert changed(run("id a1 costs 5"), run("id b2 costs 6"), run("id c3 costs 5")) == [
        "GET /: '5' became '6'"
    ]


def test_a_changed_status_a_lost_header_and_an_added_word_are_reported():
    plain = run("hello", vary="Cookie")
    for recorded in (run("hello", 500, vary="Cookie"), run("hello"), run("hello again", vary="Cookie")):
        assert changed(plain, recorded, plain)


def test_a_broken_step_ends_only_its_chapter():
    def log_in(visit):
        raise StepError("POST /login gave 500, not 302")

    def read(visit):
        visit.steps.append("a step")

    site = SimpleNamespace(app=SimpleNamespace(secrets={}, journey=(log_in, read)))
    transcript = drive(site, mailbox=None)

    assert transcript.broken == ["round 1, log_in: POST /login gave 500, not 302"]
    assert transcript.steps == {(1, "read", 0): "a step"}
    assert "1 broken" in text([Result("shop", broken=transcript.broken)]).splitlines()[-3]


def test_a_form_holds_what_a_browser_would_send():
    [form] = (
        forms("""<form action="/save"><input type="hidden" name="csrf" value="t"><input type="checkbox" name="off">
        <select name="size"><option value="s"><option value="m" selected></select><textarea name="note">hi</textarea>
        <template><input name="row"></template><button name="save"></button></form>""")
    )

    assert form.values == {"csrf": ["t"], "size": ["m"], "note": ["hi"]}
    assert form.names == {"csrf", "off", "size", "note", "save"}
