"""The suggested limits as the settings of the software that they model: all of them, or none."""

import re
from collections.abc import Mapping, Sequence

from rewound.limiter.dialects.nginx import options_text, rate_text
from rewound.traffic import ReadOptions, Selection
from rewound.whatif.policies.sets import Limit
from rewound.whatif.questions.suggest.kinds import ASSET, LOGIN
from rewound.whatif.results.settings import settings
from rewound.whatif.workloads.workload import Facts


def settings_for(
    limits: Sequence[Limit], kinds: Sequence[str], has_methods: bool, facts: Facts, options: ReadOptions
) -> str | None:
    """`kinds` has that of each limit."""
    alone = [settings(limit.spec, facts, Selection(), options) for limit in limits]
    if not alone or alone[0] is None:
        return None
    if list(kinds) == ["all"]:
        return alone[0]
    key = re.search(r"limit_req_zone (\S+)", alone[0])
    return _nginx(limits, kinds, key[1], has_methods) if key and not options.where else None


def _nginx(limits: Sequence[Limit], kinds: Sequence[str], key: str, has_methods: bool) -> str:
    """A zone skips a request whose key is empty, so the limits need no locations of their own."""
    posted = "POST " if has_methods else r"\S+ "
    asset, login = (f'"~*^{start}{each[1:]}"' for start, each in ((r"\S+ ", ASSET), (posted, LOGIN)))
    entries: Mapping[str, list[str]] = {
        "pages": [f'{asset} ""', f"default {key}"],
        "assets": [f"{asset} {key}", 'default ""'],
        "logins": [f'{asset} ""', f"{login} {key}", 'default ""'],
    }
    lines, uses = ["# In the http block:"], []
    for kind in filter(entries.__contains__, dict.fromkeys(kinds)):
        opening = f'map "$request_method $request_uri" ${kind}_key {{'
        lines += [opening, *(f"    {entry};" for entry in entries[kind]), "}"]
    for limit, kind in zip(limits, kinds, strict=True):
        (values,), zone = limit.spec.limits, limit.name.replace("-", "_")
        own = key if kind == "all" else f"${kind}_key"
        lines.append(f"limit_req_zone {own} zone={zone}:10m rate={rate_text(values)};")
        uses.append(" ".join((f"limit_req zone={zone}", *options_text(values))) + ";")
    return "\n".join([*lines, "# In the server block:", *uses, "limit_req_status 429;"])
