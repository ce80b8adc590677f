"""What Django keeps in memory: its caches, and the order of its models."""
