"""Traffic in partitions by key, on this machine's disk or on a cluster.

`building` reads the traffic, has `division` cut it up, and groups each partition once. `partitioned` then runs
jobs over them. Both know only `site`, so `disk` and `cluster` run the same code on the same partitions.
"""
