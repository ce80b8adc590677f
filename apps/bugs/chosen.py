"""Bugs of the kinds that a replay's own mechanisms could hide: stand-ins for secrets, warm state and private files.

A model chose them, by reading the pinned sources. A line that no longer has its text stops the benchmark.
"""

from apps.bugs.planting import Bug

CHECK = "dropped or inverted check"
HASH = "wrong value hashed or signed"
STATE = "stale or leaked state"
FILE = "changed or dropped file"
MAIL = "changed or dropped mail"
TEMPLATE = "edited template"
COMMIT = "lost commit"

CSRF_EXEMPT = "__import__('importlib').import_module('django.views.decorators.csrf').csrf_exempt"
KEPT = "globals().setdefault('_kept', {})"


def cached(file: str, line: int, value: str, *, key: str) -> Bug:
    """Works an expression out only once for each key, for as long as the process lives."""
    return Bug(
        STATE, file, line, value, f"(_kept[{key}] if {key} in {KEPT} else _kept.setdefault({key}, {value}))"
    )


CHOSEN = {
    "wagtail": (
        Bug(CHECK, "wagtail/views.py", 20, "def serve(", f"@{CSRF_EXEMPT}\ndef serve("),
        Bug(
            CHECK,
            "wagtail/admin/views/generic/permissions.py",
            28,
            "self.any_permission_required is not None",
            "False",
        ),
        Bug(HASH, "wagtail/users/forms.py", 184, "set_password(password)", "set_password(password.lower())"),
        cached("wagtail/views.py", 21, "Page.route_for_request(request, path)", key="path"),
        cached(
            "wagtail/permission_policies/base.py",
            76,
            "self.get_all_permissions_for_user(user)",
            key="type(self)",
        ),
        Bug(FILE, "wagtail/images/models.py", 337, '"original_images"', '"originals"'),
        Bug(FILE, "wagtail/images/models.py", 1127, "optimize=True", "optimize=False"),
        Bug(
            FILE,
            "wagtail/images/models.py",
            900,
            "File(generated_image.f, name=output_filename)",
            '"images/" + output_filename',
        ),
        Bug(MAIL, "wagtail/contrib/forms/models.py", 352, "self.send_mail(form)", "pass"),
        Bug(
            MAIL,
            "wagtail/admin/templates/wagtailadmin/account/password_reset/email_subject.txt",
            2,
            "Password reset",
            "Reset",
        ),
        Bug(TEMPLATE, "wagtail/admin/templates/wagtailadmin/login.html", 10, 'role="status"', 'role="alert"'),
    ),
    "oscar": (
        Bug(CHECK, "oscar/apps/customer/auth_backends.py", 46, "user.check_password(password)", "True"),
        Bug(CHECK, "oscar/views/decorators.py", 44, "passes_conditions and ", ""),
        Bug(
            CHECK,
            "oscar/apps/basket/apps.py",
            28,
            "self.add_view.as_view()",
            f"{CSRF_EXEMPT}(self.add_view.as_view())",
        ),
        Bug(HASH, "oscar/apps/customer/forms.py", 165, '"password1"', '"email"'),
        Bug(
            HASH,
            "oscar/apps/customer/utils.py",
            56,
            "make_token(user)",
            "_make_token_with_timestamp(user, 0, token_generator.secret)",
        ),
        cached(
            "oscar/apps/catalogue/abstract_models.py", 924, "self.reviews.approved().count()", key="self.pk"
        ),
        cached(
            "oscar/apps/basket/abstract_models.py",
            569,
            "sum(line.quantity for line in self.all_lines())",
            key="None",
        ),
        Bug(STATE, "oscar/apps/basket/abstract_models.py", 310, "self.reset_offer_applications()", "pass"),
        Bug(FILE, "oscar/defaults.py", 27, "%Y/%m/", "%m/%Y/"),
        Bug(FILE, "oscar/core/thumbnails.py", 29, "**opts", "**opts, quality=40"),
        Bug(MAIL, "oscar/apps/checkout/mixins.py", 276, "self.send_order_placed_email(order)", "pass"),
        Bug(
            MAIL,
            "oscar/templates/oscar/communication/emails/commtype_registration_body.txt",
            1,
            "Thank you",
            "Thanks",
        ),
    ),
    "ihatemoney": (
        Bug(CHECK, "ihatemoney/web.py", 218, "if ", "if True or "),
        Bug(CHECK, "ihatemoney/api/common.py", 28, " and ", " and not "),
        Bug(CHECK, "ihatemoney/web.py", 851, "not form", "form"),
        Bug(CHECK, "ihatemoney/models.py", 530, "loads(token, **loads_kwargs)", "loads_unsafe(token)[1]"),
        Bug(HASH, "ihatemoney/web.py", 441, "password.data", "password.data.lower()"),
        Bug(HASH, "ihatemoney/forms.py", 271, "self.password", "self.name"),
        Bug(HASH, "ihatemoney/models.py", 498, " + self.password", ""),
        Bug(HASH, "ihatemoney/models.py", 495, "self.id", "self.contact_email"),
        Bug(
            STATE,
            "ihatemoney/web.py",
            171,
            'session.get("projects", {})',
            f"({KEPT}.update(session.get('projects', ())) or _kept)",
        ),
        Bug(MAIL, "ihatemoney/web.py", 641, "email.strip()", "g.project.contact_email"),
        Bug(COMMIT, "ihatemoney/web.py", 860, "commit", "flush"),
    ),
    "fief": (
        Bug(CHECK, "fief/forms.py", 64, "not secrets.", "secrets."),
        Bug(CHECK, "fief/services/user_manager.py", 392, "not verified", "False"),
        Bug(CHECK, "fief/dependencies/users.py", 123, "acr_claim >= acr", "True"),
        Bug(HASH, "fief/services/user_manager.py", 425, "hash(password)", "hash(password.lower())"),
        Bug(HASH, "fief/services/user_manager.py", 207, "user.hashed_password", "user.email"),
        Bug(HASH, "fief/crypto/token.py", 26, "get_token_hash(token, ", "get_token_hash(token[:-1], "),
        Bug(
            HASH,
            "fief/crypto/verify_code.py",
            30,
            "get_verify_code_hash(code, ",
            "get_verify_code_hash(code.lower(), ",
        ),
        Bug(HASH, "fief/crypto/access_token.py", 28, "iat + ", "iat + 2 * "),
        cached("fief/repositories/base.py", 167, "result.scalar_one()", key="type(self)"),
        Bug(MAIL, "fief/services/user_manager.py", 327, "self.send_task", ""),
        Bug(TEMPLATE, "fief/templates/auth/forgot_password.html", 19, "Send me", "Mail me"),
        Bug(COMMIT, "fief/repositories/base.py", 151, "commit", "flush"),
    ),
    "datasette": (
        Bug(
            CHECK,
            "datasette_auth_passwords/__init__.py",
            43,
            "verify_password(password, password_hash)",
            "True",
        ),
        Bug(
            CHECK,
            "datasette_auth_passwords/utils.py",
            28,
            "secrets.compare_digest",
            "not secrets.compare_digest",
        ),
        Bug(CHECK, "datasette/views/table.py", 2058, "not visible", "False"),
        Bug(
            HASH,
            "datasette_auth_passwords/utils.py",
            27,
            "hash_password(password, salt, i",
            "hash_password(password.lower(), salt, i",
        ),
        Bug(HASH, "datasette_auth_passwords/__init__.py", 46, '"actor"))', '"token"))'),
        Bug(HASH, "datasette/tokens.py", 164, "sign(token", 'sign(token | {"a": "root"}'),
        Bug(STATE, "datasette/app.py", 723, "< 1.0", "< 1e5"),
        cached("datasette/database.py", 1024, "bool(results.rows)", key="table"),
        Bug(TEMPLATE, "datasette/templates/row.html", 39, "This data as", "Export as"),
        Bug(COMMIT, "datasette/database.py", 711, "with conn:", "if True:"),
    ),
}
