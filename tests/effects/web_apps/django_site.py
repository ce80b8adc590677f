"""A site with sessions, CSRF and savepoints. As a script it records a visit, and prints the visit's secrets."""

import os

import django
from django.conf import settings
from django.contrib import auth
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection, transaction
from django.http import JsonResponse
from django.middleware.csrf import get_token
from django.urls import path

settings.configure(
    SECRET_KEY=os.environ.get("KEY", "local"),
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db", "CONN_MAX_AGE": None}},
)
django.setup()


def sign_in(request):
    if request.method == "GET":
        return JsonResponse({"form": get_token(request)})
    auth.login(request, auth.authenticate(**request.POST.dict()))
    return JsonResponse({})


@transaction.atomic
def join(request, name):
    request.user.groups.get_or_create(name=name)
    return JsonResponse({"user": request.user.username})


urlpatterns = [path("sign-in", sign_in), path("join/<name>", join)]
PASSWORD = "Zq7w-horse-99"

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
    auth.get_user_model().objects.create_user("al", password=PASSWORD)
    connection.close()

from rewound.effects.wsgi import RecordMiddleware  # noqa: E402

application = RecordMiddleware(get_wsgi_application(), "recordings")

if __name__ == "__main__":
    import httpx

    client = httpx.Client(transport=httpx.WSGITransport(application), base_url="http://site.test")
    token = client.get("/sign-in").json()["form"]
    print(PASSWORD, token, *client.cookies.values())
    client.post("/sign-in", data={"username": "al", "password": PASSWORD, "csrfmiddlewaretoken": token})
    assert [client.get(f"/join/{name}").json() for name in "ab"] == [{"user": "al"}] * 2
    print(*client.cookies.values())
