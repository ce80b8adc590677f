"""Fief with the same journey, on PostgreSQL through asyncpg."""

from dataclasses import replace

from apps.application import Site
from apps.catalog import fief
from apps.processes import LOOPBACK
from apps.services import postgres


def configure(site: Site) -> None:
    fief.configure(site)
    url = f"postgresql://site:{site.app.secrets['database']}@{LOOPBACK}:{site.ports['postgres']}/postgres"
    with (site.folder / ".env").open("a") as settings:
        settings.write(f"DATABASE_TYPE='POSTGRESQL'\nDATABASE_URL='{url}'\n")


APP = replace(
    fief.APP,
    name="fief-asyncpg",
    services=(postgres, *fief.APP.services),
    configure=configure,
    secrets={**fief.APP.secrets, "database": "fief-database-Hn53cYw7"},
)
