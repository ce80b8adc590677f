"""The standard library's sqlite3, and aiosqlite on top of it."""
