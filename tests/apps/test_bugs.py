"""The parts of the planted-bug benchmark that plant and judge. They need none of the applications."""

import os

import pytest

from apps.application import HarnessError
from apps.bugs.behaviour import differences
from apps.bugs.chosen import cached
from apps.bugs.mutations import generated, mutations
from apps.bugs.planting import Bug, planted

SOURCE = """\
LIMIT = 3
def price(cents, log):
    if cents > 5:
        log.append("é" + max(cents, LIMIT))
    return cents
"""


def test_a_bug_is_there_for_the_block_and_never_reaches_a_linked_file(tmp_path):
    (tmp_path / "installed.py").write_text(SOURCE, encoding="utf-8")
    os.link(tmp_path / "installed.py", tmp_path / "shop.py")

    with planted(tmp_path, Bug("wrong value", "shop.py", 5, "cents", "0")):
        assert (tmp_path / "shop.py").read_text(encoding="utf-8").endswith("return 0\n")
        assert (tmp_path / "installed.py").read_text(encoding="utf-8") == SOURCE
    assert (tmp_path / "shop.py").read_text(encoding="utf-8") == SOURCE


def test_a_bug_that_does_not_fit_its_line_or_compile_is_an_error():
    with pytest.raises(HarnessError):
        Bug("wrong value", "shop.py", 1, "cents", "0").applied(SOURCE)
    with pytest.raises(SyntaxError):
        Bug("wrong value", "shop.py", 5, "cents", "(").applied(SOURCE)


def test_only_lines_that_ran_in_a_function_are_mutated():
    assert {bug.new.strip() for bug in mutations("shop.py", SOURCE, {1, 3})} == {
        "if (not (cents > 5)):",
        "if (cents <= 5):",
        "if cents > (6):",
    }


def test_a_seed_draws_the_same_bugs_with_each_kind_in_turn(tmp_path):
    (tmp_path / "shop.py").write_text(SOURCE, encoding="utf-8")
    bugs = generated(tmp_path, {"shop.py": {3, 4, 5}}, count=5, seed=1)

    assert bugs == generated(tmp_path, {"shop.py": {3, 4, 5}}, count=5, seed=1)
    assert len({bug.kind for bug in bugs}) == len({bug.applied(SOURCE) for bug in bugs}) == 5


def test_a_cached_expression_keeps_its_first_value():
    module = {}
    exec(cached("shop.py", 5, "cents", key="None").applied(SOURCE), module)

    assert [module["price"](cents, []) for cents in (1, 2)] == [1, 1]


def test_a_lost_or_added_mail_is_a_difference_and_a_fresh_token_is_not():
    before, after = {"mail 1": ["code", "a1"]}, {"mail 1": ["code", "c3"]}

    assert not differences(before, {"mail 1": ["code", "b2"]}, after)
    assert list(differences(before, {}, after)) == ["mail 1"]
    assert list(differences(before, before | {"mail 2": ["hello"]}, after)) == ["mail 2"]
