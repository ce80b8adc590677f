"""What counts as a secret, by its shape or its source, and what a stand-in for one looks like."""

import re
from functools import lru_cache

from rewound.effects.secret_names import is_secret_name

_GIVES = re.compile(r"_*(?:a?get|fetch|load|read|create|new|issue|mint|generate|refresh|obtain|request)_")
_OPAQUE_WORD = re.compile(r"(?!.*://)[^\s{\[]\S{7,}")
_SESSION_COOKIE = re.compile(r"sess|sid|auth|csrf|xsrf|remember|login", re.IGNORECASE)

# Text in which none of this occurs, in lower case, holds no secret that the rules below would find.
HINT = re.compile(
    r"pass|pwd|secret|token|auth|cookie|sig|credential|session|jwt|cv[vc]|card.?n|key|otp|bearer|eyj"
    r"|:[^\s/\"@:]*+@"
    r"|sk[_-]|rk_|whsec_|gh[pousr]_|github_pat|glpat|xox|akia|asia|aiza|sg\.|[2-6]\d\d\d[ +%-]?\d{4,8}[ +%-]?\d{4}"
)
_JWT = r"eyJ[\w-]{6,}+\.[\w-]{2,}+\.[\w-]*+"
_VENDOR_PREFIX = (
    r"[sr]k_(?:live|test)_|whsec_|sk-(?:ant-|proj-)?|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AIza"
)
SHAPES = re.compile(
    r"(?P<pem>-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[^-]|-(?!----))*+-----END [A-Z ]*PRIVATE KEY-----)"
    r"|://[^\s:/@]*+:(?P<userinfo>[^\s/?#\"']+)@"
    r"|(?:(?<![\w-])|(?<=%[23]\w))(?:"
    r"[Bb]earer (?P<bearer>(?![a-z]{1,15}\b(?![\w.~+/-]))[\w.~+/-]{6,}+=*)"
    rf"|(?P<key>{_JWT}|(?:{_VENDOR_PREFIX})[\w-]{{10,}}|A[KS]IA[A-Z0-9]{{16}}\b|SG\.[\w-]{{16,}}+\.[\w-]{{16,}})"
    r"|(?<!\d\.)(?<!%)(?P<card>[2-6]\d{3}"
    r"(?:\d{9,15}|(?P<gap>[ +-]|%20)(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}|\d{6}(?P=gap)\d{4,5})))"
    r"(?![\w-]))",
    re.ASCII,
)
_ISSUERS = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}|3[47]\d{13}"
    r"|3(?:0[0-5]|[689]\d)\d{11}|(?:6011|64[4-9]\d|65\d\d|62\d\d|35[2-8]\d)\d{12,15}"
)
_UUID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[1-8][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")
_KEPT_PREFIX = re.compile(rf"{_VENDOR_PREFIX}|A[KS]IA|SG\.|\$\w{{1,9}}\$(?:\d\d\$)?|")
_JWT_HEADER = "eyJhbGciOiJub25lIn0"


def answers_with_a_secret(operation: str, answer: object) -> bool:
    """A bare answer has no name but its port's: `get_token`, but not `verify_token` or `get_user_by_token`."""
    return type(answer) is str and _gives_a_secret(operation) and bool(_OPAQUE_WORD.fullmatch(answer))


@lru_cache(maxsize=1024)
def _gives_a_secret(operation: str) -> bool:
    name = operation.rpartition(".")[2]
    if re.search("_(?:by|for|from|with)_", name) or not is_secret_name(name):
        return False
    return bool(_GIVES.match(name)) or name in ("token", "access_token", "api_key", "password", "secret")


def is_secret_cookie(name: str, value: str) -> bool:
    """`lang=en` steers the app and opens nothing."""
    return len(value) >= 8 or is_secret_name(name) or bool(_SESSION_COOKIE.search(name))


def is_card(text: str) -> bool:
    digits = text.replace(" ", "").replace("-", "")
    return bool(_ISSUERS.fullmatch(digits)) and digits.isascii() and _check_digit(digits[:-1]) == digits[-1]


def is_uuid(text: str) -> bool:
    return bool(_UUID.fullmatch(text))


def _check_digit(digits: str) -> str:
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[::-2])
    return str(-(doubled + sum(map(int, digits[-2::-2]))) % 10)


def stand_in(secret: str, number: int) -> str:
    """A value that passes the same checks of form as `secret` does, and says nothing else about it."""
    if is_card(secret):
        digits = re.sub(r"\D", "", secret)
        # The issuer and the last four are what receipts show, and apps derive them from the number.
        middle = str(number).zfill(len(digits) - 9)
        candidates = (f"{digits[:4]}{middle}{filler}{digits[-4:]}" for filler in range(10))
        return _pour(next(card for card in candidates if _check_digit(card[:-1]) == card[-1]), secret)
    if re.fullmatch(_JWT, secret):
        return f"{_JWT_HEADER}.e30.Redacted{number}x"
    if secret.startswith("-----BEGIN"):
        label = secret.split("-----")[1].removeprefix("BEGIN")
        return f"-----BEGIN{label}-----Redacted{number}x-----END{label}-----"
    if is_uuid(secret):
        return _pour(f"deadbeef000040008000{number:012}", secret)
    if secret.isascii() and secret.isdigit():
        return f"0{number}".rjust(len(secret), "9") if len(secret) > len(f"0{number}") else f"9{number}"
    if re.fullmatch(r"[0-9a-f]{8,}", secret):
        return f"dead{number:0{len(secret) - 4}}"
    prefix = secret[: _KEPT_PREFIX.match(secret).end()]  # type: ignore[union-attr]
    # Separators stay where they are, and other symbols become one symbol, for the app's format checks.
    layout = re.sub(r"[^\w.:|=$+/-]", "!", secret[len(prefix) :])
    layout = re.sub(r"[^!.:|=$_-]", "x", layout)
    room = max(re.findall("x+", layout), key=len, default="")
    label = f"Redacted{number}x" if len(room) > len(f"Redacted{number}") else f"R{number}x"
    if len(room) < len(label):
        return prefix + label.ljust(len(layout), "x")
    return prefix + layout.replace(room, label.ljust(len(room), "x"), 1)


def _pour(characters: str, layout: str) -> str:
    source = iter(characters)
    return "".join(next(source) if char.isalnum() else char for char in layout)
