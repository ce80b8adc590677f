"""Datasette, a data explorer: ASGI with no framework, and sqlite3 in its own threads, under uvicorn."""

from pathlib import Path

from apps.application import Application
from apps.catalog.datasette.journey import JOURNEY

APP = Application(
    name="datasette",
    folder=Path(__file__).parent,
    protocol="asgi",
    seed=lambda site: site.run("python", "seed.py"),
    journey=JOURNEY,
    secrets={
        "signing": "datasette-signing-Pw3kZ7vNc59LdXq2TbRy8HmG4sJf6EuA",
        "editor": "datasette-editor-Vh48qLt7",
    },
)
