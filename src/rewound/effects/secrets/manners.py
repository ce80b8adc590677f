"""Redacts the manners of a recording's calls. A key never reaches a file: only where it came from does."""

from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec.structs import replace

from rewound.effects.codec import Tree
from rewound.effects.recording import MANNER, Call, Recording, request_and_manner
from rewound.effects.secrets.masking import Masker


def set_apart(recording: Recording) -> tuple[Recording, list[str]]:
    """Takes each manner out of its request, as the text that its adapter wrote. Also gives the distinct texts."""

    def apart(call: Call) -> Call:
        request, text = request_and_manner(call.request)
        if type(pairs := call.request.get("$map")) is list:  # A keyword argument's name begins with `$`.
            request = {"$map": [pair for pair in pairs if pair[0] != MANNER]}
            text = next((pair[1] for pair in pairs if pair[0] == MANNER), "")
        return replace(call, request=request, manner=text) if text else call

    calls = [apart(call) if type(call.request) is dict else call for call in recording.calls]
    return replace(recording, calls=calls), list({call.manner for call in calls if call.manner})


def with_manners_masked(calls: Iterable[Call], masker: Masker) -> list[Call]:
    """`masker` has seen the rest of the recording."""

    def masked_fact(fact: Tree) -> Tree:
        if type(fact) is dict and "key" in fact:
            return fact | {"key": masker.mask_key(fact["key"])}
        return masker.mask(fact)

    @cache
    def masked(text: str) -> Tree:
        return {name: masked_fact(fact) for name, fact in msgspec.json.decode(text).items()}

    return [replace(call, manner=masked(call.manner)) if call.manner else call for call in calls]
