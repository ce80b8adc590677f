"""Django's ORM and credential ports. Its settings are global, so `test_django` runs this in a process of its own."""

import django
import psycopg
import pytest
from django.conf import settings
from django.contrib.auth.hashers import check_password, make_password
from django.core import signing
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.http import HttpRequest
from django.middleware import csrf
from psycopg.conninfo import conninfo_to_dict

from rewound.effects import ShadowHarness
from tests.effects.faults import survive_every_fault
from tests.effects.servers import postgres_server
from tests.effects.support import assert_matches, findings, record, text_on_disk

PASSWORD = "planted-Hs7w2Kq9"
HASHERS = [f"django.contrib.auth.hashers.{name}PasswordHasher" for name in ("MD5", "Scrypt")]


@pytest.fixture(scope="module", autouse=True)
def users(tmp_path_factory):
    with postgres_server() as url:
        database = {name.upper().removeprefix("DB"): value for name, value in conninfo_to_dict(url).items()}
        database["ENGINE"] = "django.db.backends.postgresql"
        if psycopg.__version__ == "3.1":  # Django needs 3.1.8.
            database = {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": tmp_path_factory.mktemp("site") / "site.db",
            }
        settings.configure(
            SECRET_KEY="planted-key",
            USE_TZ=True,
            PASSWORD_HASHERS=HASHERS,
            INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
            DATABASES={"default": database},
        )
        django.setup()
        call_command("migrate", verbosity=0)
        yield django.contrib.auth.get_user_model().objects
        connection.close()


def test_a_fault_while_recording_the_orm_never_reaches_the_app(users, tmp_path):
    def body():
        with transaction.atomic():
            user = users.create(username=f"user {users.count()}")
            with pytest.raises(IntegrityError), transaction.atomic():
                users.create(username=user.username)
        connection.close()
        return user.username

    counts = [users.count()]
    survive_every_fault(tmp_path, body, after_each=lambda: counts.append(users.count()) or connection.close())
    assert counts == list(range(counts[0], counts[0] + len(counts)))


def test_a_fault_while_recording_a_credential_never_reaches_the_app(users, tmp_path):
    outdated = make_password(PASSWORD, "salt")

    def body():
        signer, updates, request = signing.TimestampSigner(), [], HttpRequest()
        return (
            signer.unsign(signer.sign("ada"), max_age=60),
            signing.loads(signing.dumps({"user": "ada"})),
            check_password(PASSWORD, outdated, updates.append),
            check_password("wrong", make_password(PASSWORD)),
            updates == [PASSWORD],
            bool(users.model(password=outdated).get_session_auth_hash()),
            csrf._does_token_match(csrf.get_token(request), request.META["CSRF_COOKIE"]),
        )

    survive_every_fault(tmp_path, body)


def test_a_login_that_renews_an_outdated_hash_replays_with_its_write(users, tmp_path):
    users.create(username="ada", password=make_password(PASSWORD, hasher="scrypt"))

    def sign_in(password):
        return users.get(username="ada").check_password(password)

    def without_renewal(password):
        return check_password(password, users.get(username="ada").password)

    first, again = (record(tmp_path, sign_in, PASSWORD) for _ in range(2))
    assert [call.operation for call in first.calls] == [
        "execute",
        "verify_password",
        "make_password",
        "execute",
    ]
    assert assert_matches(first, sign_in).outcome is assert_matches(again, sign_in).outcome is True
    assert "unserved" in findings(first, without_renewal)
    assert assert_matches(record(tmp_path, sign_in, "planted-wrong"), sign_in).outcome is False
    assert "planted" not in text_on_disk(tmp_path)


def test_a_shadow_run_checks_the_real_password():
    encoded = make_password(PASSWORD)
    assert [ShadowHarness().run(check_password, word, encoded).outcome for word in (PASSWORD, "x")] == [
        True,
        False,
    ]
