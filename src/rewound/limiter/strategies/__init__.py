"""Our own strategies: right by definition, in exact arithmetic."""
