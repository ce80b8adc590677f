"""Traffic that is ready to replay, in memory, on disk or on a cluster, and how it is loaded."""
