"""Records a small Django site in a process of its own, and replays it where its server cannot be reached."""

import os
import subprocess
import sys

from tests.effects.support import replay_cli, write_app
from tests.support import free_port

SITE = """
import os
{setup}
import django
from django.conf import settings
from rewound.effects.wsgi import RecordMiddleware

database = {database!r}
database["PORT"] = os.environ.get("OTHER_PORT", database["PORT"])
settings.configure(
    USE_TZ=True,
    DEBUG=True,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    DATABASES={{"default": database}},
)
django.setup()
from django.contrib.auth.models import User
from django.db import IntegrityError, connection, transaction


def view(environ, start):
    with transaction.atomic():
        name = f"user {{User.objects.count()}}{{os.environ.get('CHANGE', '')}}"
        user = User.objects.create(username=name)
        try:
            with transaction.atomic():
                User.objects.create(username=name)
        except IntegrityError:
            User.objects.bulk_create([User(username=name + end) for end in "ab"])
    joined = [each.date_joined for each in User.objects.order_by("id").iterator(chunk_size=2)]
    start("200 OK", [])
    return [repr((user.id, joined)).encode()]


if __name__ == "__main__" and os.environ.get("REWOUND") == "off":
    django.core.management.call_command("migrate", verbosity=0)
else:
    app = RecordMiddleware(view, "recordings")
    for _ in ("cold", "warm") if __name__ == "__main__" else ():
        list(app({{"REQUEST_METHOD": "GET", "PATH_INFO": "/", "wsgi.input": None}}, lambda *_: None))
"""


def assert_django_replays(folder, database, setup=""):
    write_app(folder, SITE.format(database=database, setup=f"import django.core.management\n{setup}"))
    for switch in ({"REWOUND": "off"}, {}):
        subprocess.run([sys.executable, "app.py"], cwd=folder, env=os.environ | switch, check=True)
    away = {"OTHER_PORT": str(free_port())}
    _, warm = sorted(folder.glob("recordings/*.json"))
    for recordings in ("recordings", warm):
        status, report = replay_cli(folder, recordings, "--app", "app:app", env=away)
        assert status == 0, report
    _, report = replay_cli(folder, warm, "--app", "app:app", env=away | {"CHANGE": "!"})
    assert [each["verdict"] for each in report["recordings"]] == ["diverged"]
