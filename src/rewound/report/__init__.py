"""Frozen results in; text, JSON, Markdown and HTML out."""
