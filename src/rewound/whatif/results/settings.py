"""A policy as the settings of the software that it models: with the key and scope that were replayed, or not at all."""

import re

from rewound.limiter import Spec
from rewound.limiter.dialects.nginx import options_text, rate_text
from rewound.limiter.model import Reach
from rewound.traffic import ReadOptions, Selection
from rewound.traffic.functions import split_arguments
from rewound.traffic.names import holds_addresses, holds_hops
from rewound.traffic.options import ByNetwork
from rewound.whatif.policies.sets import LimitSet
from rewound.whatif.workloads.workload import Facts

_PATH = re.compile(r"\(?\s*path\s*(?:=\s*'(/[\w./-]*)'|(?i:like)\s*'(/[A-Za-z0-9./-]*)%')\s*\)?", re.ASCII)


def settings(spec: Spec, facts: Facts, selection: Selection, options: ReadOptions) -> str | None:
    key, has_cost = facts.key_label, facts.cost_label is not None
    if isinstance(spec, LimitSet):
        if not (limit := spec.focused):
            return None
        if limit.places:
            return None if options.where else _changed_directives(spec)
        spec, selection = limit.spec, limit.selection
        key, has_cost = selection.key or key, has_cost or bool(selection.cost or options.cost)
        if isinstance(selection, ByNetwork) and options.key is None and holds_addresses(key):
            key = f"network({key},32,{selection.bits})"
    wheres = [each.strip() for each in (options.where, selection.where) if each]
    scope = _PATH.fullmatch(wheres[0]) if len(wheres) == 1 else None
    if not spec.model.configure or (wheres and not scope) or options.trusted_proxies:
        return None
    parts = [] if key == "none" else split_arguments(key.replace(" ", ""))
    parts = [re.sub(r"(?<=^network\()[^,]+|^[^(]+$", _as_client, part) for part in parts]
    path = scope and (scope[1] or scope[2])
    return spec.model.configure(spec, Reach(tuple(parts), path, bool(scope and scope[2]), has_cost))


def _as_client(column: re.Match[str]) -> str:
    return "client" if holds_addresses(column[0]) and not holds_hops(column[0]) else column[0]


def _changed_directives(limits: LimitSet) -> str | None:
    lines = {}
    for limit in (limits.members[index] for index in limits.content.focus):
        declared, *places = limit.places
        if limit.holds:
            lines[f"# At {', '.join(places)}:"] = f"limit_conn {limit.zone} {limit.spec.limit};"
        elif limit.spec.strategy == "nginx" and len(limit.spec.limits) == 1:
            (values,) = limit.spec.limits
            lines[f"# At {declared}, in the limit_req_zone of {limit.zone}:"] = f"rate={rate_text(values)}"
            lines[f"# At {', '.join(places)}:"] = (
                " ".join((f"limit_req zone={limit.zone}", *options_text(values))) + ";"
            )
    return "\n".join(line for pair in lines.items() for line in pair) or None
