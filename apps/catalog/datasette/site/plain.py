"""The site, without the recorder. Anybody may read the plants, and one editor may write."""

import json
from pathlib import Path

from datasette.app import Datasette

editor = {"id": "editor-1"}
writes = ("create-table", "drop-table", "alter-table", "insert-row", "update-row", "delete-row")
config = {
    "plugins": {"datasette-auth-passwords": {"editor-1_password_hash": Path("editor-hash").read_text()}},
    "permissions": dict.fromkeys(writes, editor),
    "databases": {
        "garden": {
            "tables": {"costs": {"allow": editor}},
            "queries": {"tall": "select name, height from plants where height > cast(:least as integer)"},
        }
    },
}
secret = json.loads(Path("site.json").read_text())["secrets"]["signing"]
application = Datasette(["garden.db"], config=config, secret=secret).app()
