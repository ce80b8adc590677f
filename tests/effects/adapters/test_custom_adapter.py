"""The contract, on the smallest adapter there can be."""

import sys
from types import ModuleType

import pytest

from rewound.effects import adapters
from tests.effects.adapters.contract import AdapterContract


class Journal:
    """The library: it appends lines to a file."""

    def __init__(self, path):
        self.path = path

    def command(self, verb, **fields):
        if verb == "append":
            with self.path.open("a") as file:
                print(len(fields), file=file)
        elif verb != "count":
            raise LookupError(f"no such command: {verb}")
        return len(self.path.read_text().splitlines())


def describe(scope, journal, verb, **fields):
    return adapters.Described("journal", verb, fields, reads=verb == "count", stub=len)


def install():
    adapters.as_port(Journal, "command", describe)


sys.modules["journal_library"] = ModuleType("journal_library")
adapters.register("journal_library", install)


class Subject:
    def __init__(self, path):
        path.touch()
        self.journal = Journal(path)

    def write(self, value):
        return self.journal.command("append", value=value)

    def read(self):
        return self.journal.command("count")

    def fail(self):
        self.journal.command("explode")

    def write_secret(self, secret):
        return self.journal.command("append", password=secret)

    def witnessed(self):
        return len(self.journal.path.read_text().splitlines())


class TestJournal(AdapterContract):
    @pytest.fixture
    def subject(self, tmp_path):
        return Subject(tmp_path / "journal.txt")
