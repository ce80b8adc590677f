"""The site, without the recorder. Its settings are in .env."""

from fief.app import app

application = app
