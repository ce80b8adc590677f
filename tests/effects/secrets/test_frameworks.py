"""Signing in to Flask and Django apps replays under another key, in a process that keeps its caches."""

import json
import subprocess
import sys

import pytest

from tests.effects.support import replay_cli, text_on_disk, write_app

FLASK = """
from rewound.effects.wsgi import RecordMiddleware
import json, os, re, flask, flask_login
from flask_wtf.csrf import CSRFProtect, generate_csrf

site = flask.Flask(__name__)
site.secret_key = os.environ["KEY"]
CSRFProtect(site)

class User(flask_login.UserMixin):
    def __init__(self, id): self.id = id

flask_login.LoginManager(site).user_loader(User)
site.add_url_rule("/form", "form", lambda: f'<input value="{generate_csrf()}" name="csrf_token">')
site.add_url_rule("/me", "me", lambda: str(flask_login.current_user.get_id()))

@site.post("/login")
def login():
    return str(flask_login.login_user(User("1" if os.environ.get("BUG") else "42"), remember=True))

app = site.wsgi_app = RecordMiddleware(site.wsgi_app, "recordings")
if __name__ == "__main__":
    client = site.test_client()
    token = re.search('value="(.*?)"', client.get("/form", buffered=True).text)[1]
    client.post("/login", data={"csrf_token": token}, buffered=True)
    client.delete_cookie("session")
    assert client.get("/me", buffered=True).text == "42"
    print(json.dumps([token, client.get_cookie("remember_token").value[3:]]))
"""
DJANGO = """
from rewound.effects.wsgi import RecordMiddleware
import json, os
from django.conf import settings

settings.configure(
    SECRET_KEY=os.environ["KEY"], ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware", "django.contrib.messages.middleware.MessageMiddleware"
    ],
)
from django.core.wsgi import get_wsgi_application
app = RecordMiddleware(get_wsgi_application(), "recordings")
from django.contrib import messages
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator as tokens
from django.http import HttpResponse
from django.urls import path
from django.utils.translation import gettext_lazy

def forgot(request):
    messages.success(request, gettext_lazy("Look in your mail"))
    request.session["user"] = 7
    return HttpResponse(tokens.make_token(User(pk=1 if os.environ.get("BUG") else 7)))

def reset(request, token):
    valid = tokens.check_token(User(pk=request.session["user"]), token)
    return HttpResponse(f"{valid} {[str(message) for message in messages.get_messages(request)]}")

urlpatterns = [path("forgot", forgot), path("reset/<token>", reset)]
if __name__ == "__main__":
    from werkzeug.test import Client
    client = Client(app)
    token = client.get("/forgot", buffered=True).text
    assert client.get(f"/reset/{token}", buffered=True).text == "True ['Look in your mail']"
    assert client.get(f"/reset/{token[:-8]}00000000", buffered=True).text == "False []"
    print(json.dumps([token[-20:], client.get_cookie("sessionid").value]))
"""


@pytest.mark.parametrize("source", [FLASK, DJANGO], ids=["flask", "django"])
def test_tokens_sessions_and_messages_replay_and_one_for_the_wrong_user_is_caught(
    source, tmp_path, monkeypatch
):
    write_app(tmp_path, source)
    monkeypatch.setenv("KEY", "Yc6nR3wKp85TdLq2VxHb9MfZ")
    used = json.loads(subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path))
    assert not [secret for secret in (*used, "Yc6nR3wKp85") if secret in text_on_disk(tmp_path)]
    status, report = replay_cli(tmp_path, "recordings", "--app", "app:app", env={"KEY": "local"})
    assert (status, report["summary"]["matched"]) == (0, 3), report
    assert replay_cli(tmp_path, "recordings", "--app", "app:app", env={"KEY": "local", "BUG": "1"})[0] == 1
