"""`plan` against the DuckDB query that people would write instead, each as a whole process."""

import compileall
import json
import sys
from pathlib import Path

import rewound
from benchmarks.harness import REWOUND, costs, heading, process, race
from benchmarks.logs import combined_log

# Lines: the most of DuckDB's time that `plan` may take.
TARGETS = {100_000: 2, 1_000_000: 1.5, 10_000_000: 0.5}
# Both sides count the requests past 60 in a client's minute, and the clients that send them.
QUERY = """
SELECT coalesce(sum(greatest(requests - 60, 0)), 0), count(DISTINCT client) FILTER (requests > 60)
FROM (
    SELECT
        column0 AS client,
        date_trunc('minute', strptime(column3 || column4, '[%d/%b/%Y:%H:%M:%S%z]')),
        count(*) AS requests
    FROM read_csv('{log}', delim = ' ', header = false, all_varchar = true)
    GROUP BY ALL
)
"""
SCRIPT = "import duckdb, sys; print(*duckdb.sql(sys.argv[1]).fetchall()[0])"


def main():
    # An installed package has its bytecode, as DuckDB's does. An editable one may not.
    compileall.compile_dir(Path(rewound.__file__).parent, quiet=1)
    heading("`plan --to 'fixed-window 60/1m'` on a combined log, against DuckDB, whole process")
    for lines, target in TARGETS.items():
        log = combined_log(lines)
        plan = [REWOUND, "plan", log, "--to", "fixed-window 60/1m"]
        duckdb = process(sys.executable, "-c", SCRIPT, QUERY.format(log=log))
        ours = json.loads(process(*plan, "--json")())
        assert ours["policies"][0]["newly_denied"] == int(duckdb().split()[-2]), "the two answers differ"
        costs(f"{lines:,} lines", *race(process(*plan), duckdb, rounds=5), target)


if __name__ == "__main__":
    main()
