"""Plants bugs in the applications, to see whether a replay catches them. `benchmarks/bench_bugs.py` runs it."""
