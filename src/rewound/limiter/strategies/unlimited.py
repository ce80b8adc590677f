"""`none`: no limit, which is what a log's traffic met unless we are told otherwise."""

from math import ceil

from rewound.limiter.decision import MAX
from rewound.limiter.model import NEVER, Model, Params, State, Strategy, Transition, Verdict


def step(params: Params, state: State, now: float, cost: float) -> Verdict:
    return True, MAX, ceil(now), 0, 0


UNLIMITED = Transition(step, lambda params, state: NEVER, ("unlimited",))
NONE = Model(
    "none",
    {},
    lambda spec: Strategy(spec, UNLIMITED, (), (), MAX, None, 0, reports_remaining=False, is_shared=True),
)
