"""A replay runs in another folder than production did, and on files with other times."""

import os
import subprocess
import sys

from werkzeug.test import create_environ
from werkzeug.utils import send_file

from tests.effects.support import assert_matches, findings, record, replay_cli, write_app


def test_a_file_that_ships_with_the_app_has_the_same_etag_until_it_changes(tmp_path, monkeypatch):
    def check_out(name, text, time):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        (tmp_path / name / "site.css").write_text(text)
        os.utime("site.css", (time, time))

    def serve():
        with send_file("site.css", create_environ()) as response:
            return response.headers["ETag"], response.headers["Last-Modified"], b"".join(response.response)

    check_out("production", "a {}", 1_700_000_000.123456)
    recording = record(tmp_path, serve)
    check_out("same", "a {}", 1_800_000_000)
    assert_matches(recording, serve)
    check_out("edited", "b {}", 1_800_000_000)
    assert findings(recording, serve) == ["outcome"]


def test_mail_that_django_saves_to_a_file_has_the_same_name(tmp_path):
    write_app(
        tmp_path,
        """
        from rewound.effects import Recorder, recorded
        from django.conf import settings
        settings.configure(EMAIL_BACKEND="django.core.mail.backends.filebased.EmailBackend", EMAIL_FILE_PATH="mail")
        from django.core.mail import send_mail

        @recorded
        def greet():
            send_mail("Hello", "Welcome.", "shop@example.test", ["you@example.test"])

        if __name__ == "__main__":
            with Recorder("recordings"):
                greet()
        """,
    )
    subprocess.run([sys.executable, "-B", "app.py"], cwd=tmp_path, check=True)
    assert replay_cli(tmp_path, "recordings", "--app", "app")[1]["summary"]["matched"] == 1
