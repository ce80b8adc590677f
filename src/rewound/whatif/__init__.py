"""What another policy would have decided on the same traffic."""

from rewound.whatif.candidates import Candidate, candidate_field, scale, set_field, swap
from rewound.whatif.gate import GateError
from rewound.whatif.loading import Loading
from rewound.whatif.planning import plan
from rewound.whatif.reducers import DEFAULT_REDUCERS, Reducer, quantile
from rewound.whatif.replaying import replay
from rewound.whatif.results import Plan
from rewound.whatif.scoring import rank_by_flips, scorecard
from rewound.whatif.tuning import tune
from rewound.whatif.verifying import verify_log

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
    "swap",
    "tune",
    "verify_log",
]
