"""Adapters answer; the guard proves that nothing went around them. It stops accidents, not hostile code."""
