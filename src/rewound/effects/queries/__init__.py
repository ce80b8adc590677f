"""Lets a replay go on past a changed SQL statement, wherever an answer can be justified."""
