"""Changes the queries of real applications, with and without a bug, and counts the outcomes of a replay.

Each application is recorded through two rounds of its journey, and then "at rest": two of its users open every page
that anyone had opened. The scratch database is the site's own at the end. So it has the rows that were read at rest,
and not always those that were read during the journey, which goes on to change them.
"""

import argparse
import resource
import signal
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pymysql

from apps.application import HarnessError, Site
from apps.browser import StepError
from apps.bugs.planting import Bug, copy_source, planted, site_with_source
from apps.catalog import APPS
from apps.journeys import Visit, drive
from apps.replays import replay
from apps.sites import serve
from rewound.effects import Recording

ROUNDS, TIMINGS = 2, 2
LEAST_SAME, MOST_SLOWDOWN = 0.95, 1.5


@dataclass(frozen=True)
class Change:
    name: str
    edits: Sequence[Bug]
    bug: Bug


@dataclass(frozen=True)
class Subject:
    source: str  # The application whose package is edited.
    users: Sequence[str]
    migration: Sequence[str]
    changes: Sequence[Change]  # The first adds columns.


def edit(file: str, line: int, old: str, new: str) -> Bug:
    return Bug("edit", file, line, old, new)


PRODUCTS, ORDERS = "oscar/apps/catalogue/abstract_models.py", "oscar/apps/order/abstract_models.py"
ACCOUNT, MODELS, WEB = "oscar/apps/customer/views.py", "ihatemoney/models.py", "ihatemoney/web.py"
# A text field would join the WHERE of Oscar's search, which looks in all of them.
FIELD, COLUMN = "remark = models.IntegerField(null=True); ", "remark = db.Column(db.UnicodeText); "
OSCAR = Subject(
    "oscar",
    ("customer", "staff"),
    ("ALTER TABLE catalogue_product ADD remark integer", "ALTER TABLE order_order ADD remark integer"),
    (
        Change(
            "new column",
            [
                edit(PRODUCTS, 407, "upc", f"{FIELD}upc"),
                edit(ORDERS, 111, "guest_email", f"{FIELD}guest_email"),
            ],
            Bug("lost ownership check", ACCOUNT, 521, "user=self.request.user, ", ""),
        ),
        Change(
            "select_related",
            [
                edit(
                    "oscar/apps/catalogue/views.py",
                    61,
                    "queryset",
                    'Product.objects.select_related("product_class")',
                ),
                edit(
                    ACCOUNT,
                    495,
                    "qs = self.model._default_manager",
                    'qs = self.model.objects.select_related("site")',
                ),
            ],
            Bug("lost tenant filter", ACCOUNT, 495, "user=self.request.user", ""),
        ),
        Change(
            "tie-break",
            [edit(PRODUCTS, 542, '"]', '", "-id"]'), edit(ORDERS, 343, '"]', '", "-id"]')],
            Bug("reversed order", ORDERS, 343, "-date_placed", "date_placed"),
        ),
    ),
)
I_HATE_MONEY = Subject(
    "ihatemoney",
    ("member", "guest"),
    [
        f"ALTER TABLE {table}{suffix} ADD remark text"
        for table in ("project", "person")
        for suffix in ("", "_version")
    ],
    (
        Change(
            "new column",
            [edit(MODELS, 75, "name", f"{COLUMN}name"), edit(MODELS, 638, "name", f"{COLUMN}name")],
            Bug("lost ownership check", WEB, 171, "project.id in", "True or project.id in"),
        ),
        Change(
            "joinedload",
            [edit(WEB, 163, "Project.query", "Project.query.options(db.joinedload(Project.members))")],
            Bug("lost tenant filter", MODELS, 269, ".filter(Project.id == self.id)", ""),
        ),
        Change(
            "tie-break",
            [edit(MODELS, 281, ".desc())", ".desc(), Bill.what)")],
            Bug("reversed order", MODELS, 281, "Bill.id.desc()", "Bill.id"),
        ),
    ),
)
SUBJECTS = {"oscar": OSCAR, "ihatemoney": I_HATE_MONEY, "ihatemoney-mysql": I_HATE_MONEY}


def record(site: Site, users: Sequence[str]) -> set[str]:
    """Gives the names of the recordings that were made at rest."""
    pages: dict[str, None] = {}

    def note_pages(visit: Visit, chapter: Callable[[Visit], None]) -> None:
        chapter(visit)
        responses = (step.response for step in visit.steps)
        pages.update(
            (str(each.url), None) for each in responses if each.request.method == "GET" and each.is_success
        )

    def at_rest(visit: Visit) -> None:
        for user in users if visit.number == ROUNDS else ():
            for page in pages:
                with suppress(StepError):  # Many are not this user's to see.
                    visit.browser(user).get(page)

    chapters = [lambda visit, chapter=chapter: note_pages(visit, chapter) for chapter in site.app.journey]
    with serve(site, sample=1.0) as mailbox:
        if broken := drive(site, mailbox, rounds=ROUNDS, journey=[*chapters, at_rest]).broken:
            raise HarnessError(f"the journey fails: {broken[0]}")
    paths = sorted(site.recordings.glob("*.json"), key=lambda path: Recording.load(path).place.number)
    return {path.name for path in paths[-len(pages) * len(users) :]}


def migrated_database(site: Site, migration: Sequence[str], stack: ExitStack) -> str:
    """Starts the site's database, adds the columns, and gives its URL."""
    password = site.app.secrets.get("database")
    if password is None:
        url, connection = "sqlite:///budget.db", sqlite3.connect(site.folder / "budget.db")
    else:
        service = site.app.services[0]
        stack.enter_context(service(site))
        port = site.ports[service.__name__]
        if service.__name__ == "postgres":
            url = f"postgresql://site:{password}@127.0.0.1:{port}/postgres"
            connection = psycopg.connect(url)
        else:
            url = f"mysql://site:{password}@127.0.0.1:{port}/site"
            connection = pymysql.connect(
                host="127.0.0.1", port=port, user="site", password=password, database="site"
            )
    with closing(connection):
        for statement in migration:
            connection.cursor().execute(statement)
        connection.commit()
    return url


def outcomes(site: Site, edits: Sequence[Bug], *options: str) -> tuple[dict[str, str], float]:
    """The outcome of each recording that does not match, and the seconds of CPU that the replay took."""
    with ExitStack() as stack:
        for each in edits:
            stack.enter_context(planted(site.folder, each))
        began = _cpu()
        mismatches = replay(site, *options).mismatches
    return {Path(each["file"]).name: each["outcome"] for each in mismatches}, _cpu() - began


def _cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _share(counts: Counter[str]) -> str:
    return f"{counts['same']} of {counts.total()} ({counts['same'] / max(counts.total(), 1):.0%})"


def trial(name: str, folder: Path) -> bool:
    """Prints the application's rows, and says whether they meet the targets."""
    subject = SUBJECTS[name]
    site = site_with_source(APPS[name], copy_source(APPS[subject.source], folder / "source"), folder / "site")
    resting, passed = record(site, subject.users), True
    # The edited files are compiled afresh in both.
    columns = subject.changes[0].edits
    unedited = [edit(each.file, each.line, each.old, each.old) for each in columns]
    runs = [(outcomes(site, unedited), outcomes(site, columns)) for _ in range(TIMINGS)]
    unstable = {file for (found, _), _ in runs for file in found}
    plain, changed = (min(run[side][1] for run in runs) for side in (0, 1))
    with ExitStack() as stack:
        database = "--database", migrated_database(site, subject.migration, stack)
        for change in subject.changes:
            found = runs[0][1][0] if change.edits is columns else outcomes(site, change.edits, *database)[0]
            touched = {file: outcome for file, outcome in found.items() if file not in unstable}
            at_rest = Counter(outcome for file, outcome in touched.items() if file in resting)
            moving = Counter(outcome for file, outcome in touched.items() if file not in resting)
            with_bug = outcomes(site, [*change.edits, change.bug], *database)[0]
            caught = sum(
                outcome == "changed" != touched.get(file)
                for file, outcome in with_bug.items()
                if file not in unstable
            )
            alarms = at_rest["changed"] + moving["changed"]
            cells = name, change.name, _share(at_rest), _share(moving), alarms, f"{change.bug.kind}: {caught}"
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            passed &= caught > 0 and at_rest["same"] >= LEAST_SAME * at_rest.total() > 0
    total = len(list(site.recordings.glob("*.json")))
    print(
        f"{name}: {total} recordings, of which {len(unstable)} do not match unchanged. CPU for the new column: "
        f"{changed:.2f} s against {plain:.2f} s, or {changed / plain:.2f} times.",
        file=sys.stderr,
    )
    return passed and changed <= MOST_SLOWDOWN * plain


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.bench_queries", description=__doc__)
    parser.add_argument("name", choices=SUBJECTS)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the site and its recordings here")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    print(
        "| Application | Change | `same` at rest | `same` in the journey | `changed` | With a bug, newly `changed` |"
    )
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="rewound-queries-") as scratch:
        return int(not trial(options.name, options.keep or Path(scratch)))


if __name__ == "__main__":
    sys.exit(main())
