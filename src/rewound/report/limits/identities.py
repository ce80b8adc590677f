"""Who a key is, in words."""

from typing import Any

from rewound.report.words import shortened
from rewound.traffic.identities import Identity


def agent_text(who: Identity | None, most: int = 120) -> str:
    if who is None or who.user_agent is None:
        return ""
    others = f" ({who.user_agent_share:.0%}, of {who.user_agents:,} agents)" if who.user_agents > 1 else ""
    return shortened(who.user_agent, most) + others


def paths_text(who: Identity | None, most: int = 60) -> str:
    return ", ".join(f"{shortened(path, most)} ({share:.0%})" for path, share in who.paths) if who else ""


def identity_lines(who: Identity | None) -> list[str]:
    return [f"      {text}" for text in (agent_text(who), paths_text(who, 40)) if text]


def with_identities(table: list[str], identities: list[Identity | None]) -> list[str]:
    """The lines of a table of keys, each followed by who it is."""
    rows = zip(table[1:], identities, strict=True)
    return [table[0], *(line for row, who in rows for line in (row, *identity_lines(who)))]


def identity_document(who: Identity | None) -> dict[str, Any]:
    """Empty where the traffic does not say."""
    if who is None:
        return {}
    paths = [{"path": path, "share": share} for path, share in who.paths]
    return {**vars(who), "paths": paths}
