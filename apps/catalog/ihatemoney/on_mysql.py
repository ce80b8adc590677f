"""I Hate Money with the same journey, on MariaDB through PyMySQL."""

import json
from dataclasses import replace

from apps.application import Site
from apps.catalog import ihatemoney
from apps.processes import LOOPBACK
from apps.services import mariadb


def configure(site: Site) -> None:
    """Adds the database's address to site.json."""
    url = f"mysql+pymysql://site:{site.app.secrets['database']}@{LOOPBACK}:{site.ports['mariadb']}/site"
    settings = site.folder / "site.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"database_url": url}, indent=2))


APP = replace(
    ihatemoney.APP,
    name="ihatemoney-mysql",
    services=(mariadb, *ihatemoney.APP.services),
    configure=configure,
    secrets={**ihatemoney.APP.secrets, "database": "budget-database-Lx68vTe2"},
)
