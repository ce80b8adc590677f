"""Makes a small database with a foreign key and a search index, and hashes the editor's password."""

import json
from pathlib import Path

from datasette_auth_passwords.utils import hash_password
from sqlite_utils import Database

secrets = json.loads(Path("site.json").read_text())["secrets"]
Path("editor-hash").write_text(hash_password(secrets["editor"]))

kinds = ("fern", "rose", "moss")
plants = [{"id": n, "name": f"{kinds[n % 3]} {n}", "height": n % 90, "bed": n % 4 + 1} for n in range(1, 251)]
garden = Database("garden.db")
garden["beds"].insert_all([{"id": n, "name": f"bed {n}"} for n in range(1, 5)], pk="id")
garden["plants"].insert_all(plants, pk="id", foreign_keys=[("bed", "beds", "id")]).enable_fts(["name"])
garden["costs"].insert({"id": 1, "item": "seeds", "cents": 1250}, pk="id")
garden.close()
