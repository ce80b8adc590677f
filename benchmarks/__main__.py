"""`python -m benchmarks [NAME...]` runs each bench_NAME.py, or all of them, and prints Markdown tables."""

import subprocess
import sys
from pathlib import Path

names = sys.argv[1:] or sorted(p.stem[6:] for p in Path(__file__).parent.glob("bench_*.py"))
statuses = [subprocess.call([sys.executable, "-m", f"benchmarks.bench_{name}"]) for name in names]
sys.exit(any(statuses))
