"""Switches the update check off, and adds an organiser with an API token and an event that takes proposals."""

import json
from datetime import date
from pathlib import Path

import plain  # noqa: F401 (it sets Django up)

# isort: split
from django_scopes import scopes_disabled
from pretalx.common.models.settings import GlobalSettings
from pretalx.event.models import Event
from pretalx.event.utils import create_organiser_with_team
from pretalx.person.models import User
from pretalx.person.models.auth_token import ENDPOINTS, WRITE_PERMISSIONS

secrets = json.loads(Path("site.json").read_text())["secrets"]
GlobalSettings().settings.update_check_enabled = False
GlobalSettings().settings.update_check_ack = True

user = User.objects.create_user(secrets["organiser"], email="organiser-1@example.test", name="organiser-1")
organiser, team = create_organiser_with_team(name="Club", slug="club", users=[user])
team.all_events = team.can_change_event_settings = team.can_change_submissions = team.is_reviewer = True
team.save()
with scopes_disabled():
    days = {"date_from": date(2040, 5, 1), "date_to": date(2040, 5, 2)}
    event = Event.objects.create(
        organiser=organiser,
        name="Garden Days",
        slug="days",
        email="days@example.test",
        is_public=True,
        **days,
    )
    event.cfp.fields["avatar"] = {"visibility": "do_not_ask"}  # With it goes the choice of a Gravatar.
    event.cfp.save()
    event.review_phases.update(can_review=True)
    rights = dict.fromkeys(ENDPOINTS, WRITE_PERMISSIONS)
    user.api_tokens.create(name="script", token=secrets["api"], endpoints=rights).events.add(event)
