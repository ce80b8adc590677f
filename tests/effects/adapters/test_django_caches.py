"""Django's cache is a port, so a recording replays whoever filled it."""

import uuid

import pytest
from django.core.cache.backends.filebased import FileBasedCache
from django.core.cache.backends.locmem import LocMemCache

from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record


class Page:
    text = "cached"


@pytest.fixture(params=["memory", "files"])
def cache(request, tmp_path):
    return (
        LocMemCache(uuid.uuid4().hex, {})
        if request.param == "memory"
        else FileBasedCache(tmp_path / "cache", {})
    )


def test_hits_and_misses_come_back_whatever_the_replays_own_cache_holds(cache, tmp_path):
    def body():
        found = cache.get("warm"), cache.get("cold", "default"), cache.get_many(["warm", "cold"])
        with pytest.raises(ValueError):
            cache.incr("absent")
        return found, cache.get_or_set("new", 1, 60), cache.incr("new"), "new" in cache, cache.delete("new")

    cache.set("warm", {"a": None})
    recording = record(tmp_path, body)
    cache.clear(), cache.set("cold", "stale")
    assert assert_matches(recording, body).outcome[0] == ({"a": None}, "default", {"warm": {"a": None}})
    assert cache.get("cold") == "stale"


def test_a_changed_value_a_changed_timeout_and_a_lost_invalidation_are_caught(cache, tmp_path):
    def body(value=1, timeout=60, deletes=True):
        return lambda: (cache.set("price", value, timeout), deletes and cache.delete("list"))[0]

    recording = record(tmp_path, body())
    assert [findings(recording, changed) for changed in (body(), body(2), body(1, 6), body(deletes=False))] == [
        [], ["answer-missing"], ["answer-missing"], ["unserved"]
    ]  # fmt: skip


def test_an_object_that_only_a_pickle_could_hold_stays_in_memory(cache, tmp_path):
    def body():
        return cache.get_or_set("page", Page).text, cache.get("page").text

    for _ in ("miss", "hit"):
        recording = record(tmp_path, body)
        assert (recording.calls, recording.incomplete) == ([], [])
        assert_matches(recording, body)


def test_a_fault_at_any_step_never_reaches_the_app(tmp_path):
    cache = LocMemCache("faults", {})
    survive_every_fault(
        tmp_path, lambda: (cache.set("a", 1), cache.get("a"), cache.get("b"), cache.set("c", Page()))
    )
