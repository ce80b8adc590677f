"""The site, without the recorder. Mail and exchange rates are on loopback."""

import json
from pathlib import Path

import email_validator
from ihatemoney.currency_convertor import CurrencyConverter
from ihatemoney.run import create_app

site = json.loads(Path("site.json").read_text())

# The app has no setting for either of these.
email_validator.TEST_ENVIRONMENT = True  # Or else an invitation looks its domain up in the DNS.
CurrencyConverter.api_url = f"http://127.0.0.1:{site['ports']['api']}/rates"


class Settings:
    SECRET_KEY = site["secrets"]["signing"]
    SQLALCHEMY_DATABASE_URI = site.get("database_url", f"sqlite:///{Path('budget.db').resolve()}")
    SESSION_COOKIE_SECURE = False
    MAIL_SERVER, MAIL_PORT = "127.0.0.1", site["ports"]["mail"]
    MAIL_DEFAULT_SENDER = "budget@example.test"
    ACTIVATE_ADMIN_DASHBOARD = True
    ADMIN_PASSWORD = Path("admin-hash").read_text()


application = create_app(Settings, instance_path=str(Path.cwd()))
