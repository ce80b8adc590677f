"""Which names of fields, headers and columns hold a secret."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_NUMBERING = re.compile(r"(?:_m|_*)\d+$")
_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase)|secret(?!ar)"
    r"|(?:token|authorization|cookies?|signature|credentials?|sessionid|jwt|pwd|cv[vc]|cardnumber)$"
    r"|(?:api|private|access|signing|encryption|auth|session|subscription|master)(?:key|token)s?$"
    r"|^(?:pass|sig|otp|tokenhash)$"
)
_ABOUT_A_SECRET = re.compile(
    r"(?:page|next|prev|previous|continuation|pagination|cursor|sync|idempotency|request|stop|eos|bos|pad|per)token$"
    r"|allowcredentials$"
    r"|(?:password|secret)s?[a-z]*?(?:id|name|type|ur[li]|arn|length|count|policy|at|required|version)$"
    r"|password(?:strength|score|status)$"
)
_AMBIGUOUS = re.compile(
    r"(?<!access)(?<!auth)(?<!api)(?<!refresh)tokens?$|(?:authorization|authentication|signature|sig|^pass)$"
)


@lru_cache(maxsize=8192)
def is_secret_name(name: str) -> bool:
    """True for `password`, `X-Api-Key` and `accessToken`; false for `key`, `max_tokens` and `page_token`."""
    if len(name) > 80:
        return False
    letters = _letters(name)
    return bool(_SECRET_NAME.search(letters)) and not _ABOUT_A_SECRET.search(letters)


def is_ambiguous(name: str) -> bool:
    """Whether a secret's name has other meanings too: a `token` may be a currency, and a `signature` a greeting."""
    return bool(_AMBIGUOUS.search(_letters(name)))


def _letters(name: str) -> str:
    return "".join(_WORD.findall(_NUMBERING.sub("", name))).lower()
