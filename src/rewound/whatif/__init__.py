"""What another policy would have decided on the same traffic."""

from rewound.whatif.measures.reducers import DEFAULT_REDUCERS, Reducer, quantile
from rewound.whatif.policies.candidates import Candidate, candidate_field, scale, set_field, swap
from rewound.whatif.questions.plan import plan
from rewound.whatif.questions.replay import replay
from rewound.whatif.questions.score import rank_by_flips, scorecard
from rewound.whatif.questions.suggest import suggest
from rewound.whatif.questions.tune import tune
from rewound.whatif.questions.verify import verify_log
from rewound.whatif.results.gate import GateError
from rewound.whatif.results.plan import Plan
from rewound.whatif.workloads.loading import Loading

__all__ = [
    "DEFAULT_REDUCERS",
    "Candidate",
    "GateError",
    "Loading",
    "Plan",
    "Reducer",
    "candidate_field",
    "plan",
    "quantile",
    "rank_by_flips",
    "replay",
    "scale",
    "scorecard",
    "set_field",
    "suggest",
    "swap",
    "tune",
    "verify_log",
]
