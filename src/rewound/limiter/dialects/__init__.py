"""Models of other limiters, faults included."""
