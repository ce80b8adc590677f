"""Python's own sources of variation: clocks, randomness, threads and tasks."""
