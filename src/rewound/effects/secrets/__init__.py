"""Finds secrets, and keeps them out of recordings and reports."""
