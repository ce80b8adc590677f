"""What `python -m apps --check` passes, fails and prints."""

import pytest

from apps.gate import TARGETS, faults, text, trial
from apps.measure import Result
from apps.replays import explain

FULL, SAMPLED = TARGETS


def result(matched=100, recordings=100, requests=100, **fields):
    return Result("shop", requests, recordings, matched, **fields)


@pytest.mark.parametrize(("target", "least"), [(FULL, 97), (SAMPLED, 95)])
def test_a_run_passes_at_its_figure_and_fails_below_it(target, least):
    assert not faults(target, result(least))
    assert faults(target, result(least - 1))


def test_a_share_is_not_rounded_up():
    assert faults(FULL, result(969, 1000))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "run",
    [
        result(broken=["round 1, log_in: POST /login gave 500, not 302"]),
        result(0, 0, replay_error="the replay was refused"),
        result(0, 0, error="pip failed"),
        result(0, 0),
    ],
)
def test_a_broken_step_or_a_missing_replay_fails(target, run):
    assert faults(target, run)
    assert text([(target, run)]).endswith("Check: 0 passed, 1 failed.")


def test_only_a_sampled_run_may_leave_requests_unrecorded():
    assert faults(FULL, result(requests=101))
    assert not faults(SAMPLED, result(requests=400))


def test_a_sample_that_falls_short_is_drawn_again_and_both_draws_count():
    assert not faults(SAMPLED, trial(SAMPLED, iter([result(94), result(96)]).__next__))
    assert faults(SAMPLED, trial(SAMPLED, iter([result(94), result(95)]).__next__))


@pytest.mark.parametrize(
    ("target", "run"), [(SAMPLED, result(95)), (SAMPLED, result(94, broken=["a step"])), (FULL, result(94))]
)
def test_no_other_run_is_repeated(target, run):
    assert trial(target, iter([run]).__next__) is run


def test_a_passing_run_still_lists_each_mismatch_with_its_exception_and_cause():
    mismatch = {"entry": "GET /", "verdict": "diverged", "reason": "outcome", "message": None}
    mismatch |= {"differences": [{"message": "outcome.status: recorded 200, now 500"}]}
    mismatch |= {"exception": "KeyError: 'user'", "causes": ["A cache was warm."]}

    assert text([(FULL, result(99, mismatches=[explain(mismatch)]))]).splitlines()[:5] == [
        "shop at sample=1.0",
        "  ~ 1 x GET /: diverged (outcome)",
        "    outcome.status: recorded 200, now 500",
        "    the app raised KeyError: 'user'",
        "    A cache was warm.",
    ]
