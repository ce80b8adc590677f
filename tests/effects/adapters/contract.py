"""What every adapter promises. A test class inherits from `AdapterContract` and supplies a `subject` fixture.

The subject uses the library against a real server. Its first four methods are all sync or all async:

    write(value)     makes one effect that carries the text `value`, and returns plain data
    read()           changes nothing, and returns plain data
    fail()           raises one of the library's own exceptions
    write_secret(s)  makes an effect that carries `s` under a secret name, such as "password"
    witnessed()      (always sync) how many writes have really arrived

A subject whose library has no reads sets `read = None`.
"""

import inspect

import pytest

from rewound.effects import ShadowHarness
from tests.effects.faults import survive_every_fault
from tests.effects.support import assert_matches, findings, record, replay, run, text_on_disk


def script(subject, *steps):
    """A body that takes the steps, each a method's name and its arguments, and returns what each gave."""

    def described(error):
        return [type(error).__module__, type(error).__name__, str(error)]

    def body():
        results = []
        for name, *args in steps:
            try:
                results.append(getattr(subject, name)(*args))
            except Exception as error:
                if name != "fail":
                    raise
                results.append(described(error))
        return results

    async def async_body():
        results = []
        for name, *args in steps:
            try:
                results.append(await getattr(subject, name)(*args))
            except Exception as error:
                if name != "fail":
                    raise
                results.append(described(error))
        return results

    return async_body if inspect.iscoroutinefunction(subject.write) else body


A, B = ("write", "a"), ("write", "b")


class AdapterContract:
    sweeps_only_a_write = False  # For a second subject of an adapter whose other steps the first has swept.

    def test_outside_a_run_it_calls_through(self, subject):
        ShadowHarness()
        before = subject.witnessed()
        run(script(subject, A))
        assert subject.witnessed() == before + 1

    def test_recording_makes_each_effect_once_and_replay_makes_none(self, subject, tmp_path):
        body = script(subject, A, *[("read",)] * bool(subject.read), B)
        before = subject.witnessed()
        recording = record(tmp_path, body)
        assert subject.witnessed() == before + 2
        assert "tests" in recording.calls[0].site
        assert_matches(recording, body)
        assert subject.witnessed() == before + 2

    def test_a_fault_at_any_step_of_recording_never_reaches_the_app(self, subject, tmp_path):
        counts = [subject.witnessed()]
        others = [] if self.sweeps_only_a_write else [*[("read",)] * bool(subject.read), ("fail",)]
        body = script(subject, A, *others)
        survive_every_fault(tmp_path, body, after_each=lambda: counts.append(subject.witnessed()))
        assert counts == list(range(counts[0], counts[0] + len(counts)))

    def test_changed_extra_dropped_and_swapped_effects_are_caught(self, subject, tmp_path):
        recording = record(tmp_path, script(subject, A, B))
        before = subject.witnessed()
        assert findings(recording, script(subject, A, ("write", "c")))[0] == "answer-missing"
        assert findings(recording, script(subject, A, B, B))[0] == "answers-exhausted"
        assert "unserved" in findings(recording, script(subject, A))
        assert "reordered" in findings(recording, script(subject, B, A))
        assert subject.witnessed() == before

    def test_reads_are_marked_as_reads(self, subject, tmp_path):
        recording = record(tmp_path, script(subject, *[("read",)] * bool(subject.read), A))
        assert recording.calls[0].reads == bool(subject.read)
        assert not all(call.reads for call in recording.calls)

    def test_a_failure_comes_back_as_the_same_exception(self, subject, tmp_path):
        body = script(subject, ("fail",))
        recording = record(tmp_path, body)
        assert assert_matches(recording, body).outcome[0][1].isidentifier()

    def test_a_configured_secret_is_not_on_disk_and_another_one_matches(self, subject, tmp_path):
        recording = record(tmp_path, script(subject, ("write_secret", "planted-7Hq2xLp9")))
        assert "planted-7Hq2xLp9" not in text_on_disk(tmp_path)
        assert_matches(recording, script(subject, ("write_secret", "local-3Fw8zRt1")))

    @pytest.mark.parametrize("shadow", ["stub", "deny"])
    def test_a_shadow_run_obeys_the_classification_and_reaches_nothing(self, subject, tmp_path, shadow):
        body = script(subject, A)
        recording = record(tmp_path, body)
        before = subject.witnessed()
        ports = {call.port: shadow for call in recording.calls}
        result = ShadowHarness(ports).run(body)
        assert result.suppression_claim
        assert [refusal.reason for refusal in result.refusals][:1] == ["port-denied"] * (shadow == "deny")
        assert replay(recording, body, ports=ports).replayable == (shadow == "stub")
        assert subject.witnessed() == before
