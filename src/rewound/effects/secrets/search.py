"""Finds the secrets in a tree or a text, and puts something else in their place."""

import re
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from html import unescape
from itertools import accumulate
from urllib.parse import quote, unquote, unquote_plus

import msgspec

from rewound.effects.codec import Tree, canonical
from rewound.effects.secret_names import (
    cached_for_these_names,
    is_ambiguous,
    is_own_name,
    is_secret_name,
    names_a_token,
)
from rewound.effects.secrets.own_rules import in_force
from rewound.effects.secrets.rules import (
    LAID_OUT,
    SHAPES,
    TOKEN_TABLE,
    is_card,
    is_secret_cookie,
    is_token,
    is_uuid,
    looks_random,
)
from rewound.effects.secrets.sieve import Spans, catches, suspect_spans

Swap = Callable[..., str]
Edit = tuple[int, int, str]  # What takes the place of a span.


class _Role(Enum):
    """What a value's name says about it."""

    PLAIN, SECRET, DOUBTFUL, INSIDE_SECRET, AUTHORIZATION, COOKIE, SET_COOKIE, PAIRS, TOKEN, OWN = range(10)


_PLAIN = _Role.PLAIN
_FEW, _MANY = 8, 256  # Of a container's items. Sifting them as JSON is quicker than visiting each.
_NAMES_IT = (_Role.SECRET, _Role.DOUBTFUL, _Role.OWN)
_NOT_TEXT = frozenset(
    {"$object", "$error", "$enum", "$datetime", "$date", "$time", "$timedelta", "$decimal", "$float", "unset"}
)
_FLAGS = frozenset({"", "true", "false", "yes", "no", "null", "none", "undefined"})
_HOLDS_PAIRS = re.compile(r"header|query|param|form|data")
_NAMED = re.compile(
    r"(?<![\w-])(?P<name>\w[\w-]{0,79}+)(?:"
    rf"(?P<laid_out>{LAID_OUT})|"
    r"(?P<pickled>\x94\x8c[\0-\xff])|"
    r'(?P<part>"\r\n(?:[^\r\n]++\r\n)?\r\n)'
    r"|(?P<quoted>[\"']?\s{0,4}[:=]\s{0,4}b?(?=[\"']))"
    r'|(?P<number>"\s{0,4}:\s{0,4}(?=\d))'
    r"|(?P<bare>(?:\]|%5D)?=)"
    r"|(?P<setting> {1,4}= {0,4})"
    r"|(?P<header>: ))"
)
_VALUES = {
    # What follows in a pickle may be the name of a field, a module or a class.
    "pickled": re.compile(
        r"(?![A-Za-z_.]++\x94)([ -~]++)(?=\x94)(?!\x94(?:\x8c.[\w.]++\x94|h.)?\x93)", re.DOTALL
    ),
    "laid_out": re.compile(r"""((?:[^\s"'<>}\]]| (?=\S))+)"""),
    "part": re.compile(r"([^\r\n]+)"),
    "quoted": re.compile(r""""((?:[^"\\\n]|\\.)*+)"|'((?:[^'\\\n]|\\.)*+)'"""),
    "number": re.compile(r"(\d{3,}+)(?![.eE])"),
    # Placeholders of SQL statements are no values.
    "bare": re.compile(r"(?!%\(|%s\b|\?|\$\d|:\w|(?i:excluded\.|null\b))([^\s&;\"'<>\\]+)"),
    "setting": re.compile(r"(?![%?$:])([^\s\"'<>\\(),;]+)(?= *+(?:[\r\n#;]|$))"),
    "header": re.compile(r"([^\r\n\"\\]+)"),
}
_DESCRIBE_A_SECRET = frozenset({"scope", "scopes", "type", "token_type", "status", "state"})
_PRIVATE_JWK_PARTS = frozenset({"d", "p", "q", "dp", "dq", "qi", "k"})
_JSON_LINE = re.compile(r"\n(?:data: ?)?([{\[].*+)")
_JSON_STRING = re.compile(r'"(?P<text>(?:[^"\\\n]++|\\.)*+)"(?P<key>\s*+:)?')
_ELEMENT = re.compile(r">(?P<value>[^<>]++)</(?:[\w.-]++:)?(?P<name>[\w-]++)>")
_TAG_LENGTH = 4000
_TAG = re.compile(r"<(?i:input|meta)\s[^<>]*+>")
_TAG_NAME = re.compile(r"""name=["']([\w\[\].-]++)["']""")
_TAG_VALUE = re.compile(r"""\s(?:value|content)=(["'])(.*?)\1""")
_END_TAG = re.compile(r"</(?:[\w.-]++:)?([\w-]++)>")
_WORD = re.compile(r"(?<![\w-])\w[\w-]*+(?=[\s\]%:='<>\x94]|$)")
_ONE_WORD = re.compile(r"[\w.~+/=-]++")
_COOKIE = re.compile(r'(?<![^\s;,])([^\s=;,]++)=("?)([^;"]*+)')
_SCHEME = re.compile(r"([A-Za-z][\w-]{1,30} +)(\S.*)", re.DOTALL)


@cached_for_these_names
def _role(name: str) -> _Role:
    lower = name.lower()
    if names_a_token(name) and not is_own_name(name):
        return _Role.TOKEN
    if not is_secret_name(name):
        return _Role.PAIRS if _HOLDS_PAIRS.search(lower) else _PLAIN
    if is_own_name(name):
        return _Role.OWN
    if lower.endswith(("authorization", "authentication")):
        return _Role.AUTHORIZATION
    if lower.endswith(("cookie", "cookies")):
        return _Role.SET_COOKIE if lower.startswith("set") else _Role.COOKIE
    return _Role.DOUBTFUL if is_ambiguous(name) else _Role.SECRET


class Search:
    """`swap` gets each secret that is found. `spread` gets each text afterwards, for secrets known from elsewhere.

    `may_spread` says whether some JSON may hold one of those.
    """

    def __init__(self, swap: Swap, spread: Callable[[str], str], may_spread: Callable[[str], bool]) -> None:
        self._give, self._spread, self._may_spread = swap, spread, may_spread
        self._rules = in_force()
        self._kept: set[str] = set()
        self._marked = _Role.SECRET  # The role of what an adapter has marked.
        self._searched: dict[str, str] = {}  # `swap` gives one secret the same answer every time.

    def is_suspect(self, written: bytes) -> bool:
        """Whether a tree, as JSON, may hold anything to replace."""
        text = written.decode()
        return bool(self._rules.masked) or catches(text) or self._may_spread(text)

    def forget_texts(self) -> None:
        self._searched.clear()

    def _swap(self, secret: str, role: _Role = _Role.SECRET) -> str:
        if secret in self._kept or self._rules.keeps(secret):
            return secret
        return self._give(
            secret,
            sure=role not in (_Role.DOUBTFUL, _Role.AUTHORIZATION, _Role.COOKIE),
            own=role is _Role.OWN,
        )

    def tree(self, node: Tree, role: _Role = _PLAIN) -> Tree:
        cls = type(node)
        if cls is str:
            return self._spread(self._text(node) if role is _PLAIN else self._named(node, role))
        if role is _PLAIN and cls in (dict, list) and len(node) > _FEW:
            if cls is list and len(node) > _MANY:
                return [
                    item for at in range(0, len(node), _MANY) for item in self.tree(node[at : at + _MANY])
                ]
            if not self.is_suspect(canonical(node)):
                return node
        if cls is dict:
            return self._mapping(node, role)
        if cls is list and len(node) == 2 and role in (_PLAIN, _Role.PAIRS) and _is_a_named_token(*node):
            return [self.tree(node[0]), self.tree(node[1], _Role.TOKEN)]
        if cls is list:
            return [self._pair(item, role) if role is not _PLAIN else self.tree(item) for item in node]
        if cls is int and node >= (100 if role in _NAMES_IT else 1000) and node.bit_length() < 256:
            text = str(node)
            named = role in _NAMES_IT or is_card(text)
            other = self._swap(text, role) if named else self._spread(text)
            return int(other) if other.isdigit() else other
        return node

    def _mapping(self, node: dict[str, Tree], role: _Role) -> Tree:
        if type(node.get("sql")) is str and "params" in node:
            return self._statement(node)
        result = {}
        for key, item in node.items():
            if key in _NOT_TEXT:
                result[key] = item
            elif key == "$secret":
                result[key] = self.tree(item, role if role in _NAMES_IT else self._marked)
            elif key[:1] == "$":
                result[key] = self.tree(item, _Role.PAIRS if key == "$map" and role is _PLAIN else role)
            elif "$enum" in node:
                result[key] = item
            else:
                name = self._spread(self._text(key)) if len(key) >= 12 else key
                while name in result:  # Two secrets from configuration have one placeholder.
                    name += "'"
                result[name] = self.tree(item, _inner_role(_name_of(key, node), role))
        return result

    def _statement(self, node: dict[str, Tree]) -> Tree:
        """A query's text says what its parameters are: a key of a table of tokens, or a `token` that may be a word."""
        self._marked, role = _roles_in(node["sql"])
        result = {key: self.tree(item, role if key == "params" else _PLAIN) for key, item in node.items()}
        self._marked = _Role.SECRET
        return result

    def _pair(self, node: Tree, role: _Role) -> Tree:
        """An item of a list that may be a name and its value, as headers often are."""
        pair = node.get("$tuple") if type(node) is dict else node
        if type(pair) is list and len(pair) == 2:
            name = pair[0].get("$bytes") if type(pair[0]) is dict else pair[0]
            if type(name) is str:
                pair = [self.tree(pair[0]), self.tree(pair[1], _inner_role(name, role))]
                return {"$tuple": pair} if type(node) is dict else pair
        return self.tree(node, _PLAIN if role is _Role.PAIRS else role)

    def _named(self, text: str, role: _Role) -> str:
        if role is _Role.PAIRS or text.lower() in _FLAGS:
            return self._text(text)
        if role is _Role.TOKEN:
            is_one = is_token(text) and not text.isalpha() and _ONE_WORD.fullmatch(text) and not is_uuid(text)
            return self._swap(text) if is_one else self._text(text)
        if role is _Role.INSIDE_SECRET and len(text) < 12 and (text.isalpha() or len(text) < 6):
            return text
        if role is _Role.AUTHORIZATION and (match := _SCHEME.fullmatch(text)):
            scheme, credential = match.groups()
            return scheme + (self._basic if scheme.lower() == "basic " else self._swap)(credential)
        if role in (_Role.COOKIE, _Role.SET_COOKIE) and _COOKIE.match(text.lstrip()):
            return _COOKIE.sub(self._cookie, text, count=1 if role is _Role.SET_COOKIE else 0)
        if text[:7].lower() == "bearer ":
            return text[:7] + self._swap(text[7:])
        return self._swap(text, role)

    def _cookie(self, match: re.Match[str]) -> str:
        name, mark, value = match.groups()
        if value.lower() in _FLAGS or not is_secret_cookie(name, plain := unquote(value)):
            return match[0]
        other = self._swap(plain)
        return match[0] if other == plain else f"{name}={mark}{_quoted_like(value, other)}"

    def _basic(self, credential: str) -> str:
        try:
            user, password = b64decode(credential, validate=True).decode().split(":", 1)
        except ValueError:
            return self._swap(credential)
        # Some APIs take their key as the user name, with no password.
        secret = password or user
        other = self._swap(secret)
        if other.startswith("<configured"):
            return other
        return b64encode((f"{self._spread(user)}:{other}" if password else f"{other}:").encode()).decode()

    def _text(self, text: str) -> str:
        if len(text) < 6:
            return text
        result = self._searched.get(text)
        if result is None:
            spans = suspect_spans(text)
            result = self._searched[text] = self._search(text, spans) if spans or self._rules.masked else text
        return result

    def _search(self, text: str, spans: Spans) -> str:
        self._kept.update(self._rules.kept_in(text))
        # Only a parser sees a secret nested under its name. Each is then replaced where it stands, in one pass.
        changed = [self.tree(document) != document for document in _documents(text)]
        if any(changed):
            spans = suspect_spans(text := _JSON_STRING.sub(self._string, text))
        for step in (self._elements, self._inputs, self._assignments, self._shapes):
            if edits := list(step(text, spans)):
                text, spans = edited(text, edits), _moved(spans, edits)
        for pattern in self._rules.masked:
            text = pattern.sub(self._own, text)
        return text

    def _own(self, match: re.Match[str]) -> str:
        start, end = match.span(match.re.groups and 1)
        if start == end:
            return match[0]
        found = match.string[start:end]
        other = self._swap(plain := unquote(found), _Role.OWN)
        other = found if other == plain else _quoted_like(found, other)
        return match.string[match.start() : start] + other + match.string[end : match.end()]

    def _elements(self, text: str, spans: Spans) -> Iterator[Edit]:
        ends = (found for span in spans for found in _END_TAG.finditer(text, *span))
        for match in _ELEMENT.finditer(text) if any(is_secret_name(end[1]) for end in ends) else ():
            if (role := _role(match["name"])) not in (_PLAIN, _Role.PAIRS) and (
                raw := match["value"].strip()
            ):
                start = text.index(raw, match.start("value"))
                yield start, start + len(raw), self._named(unescape(raw), role)

    def _inputs(self, text: str, spans: Spans) -> Iterator[Edit]:
        """The fields of an HTML form, and `<meta name="csrf-token">`."""
        done = 0
        for start, end in spans:
            for named in _TAG_NAME.finditer(text, max(done, start - len('name="')), end + 1):
                opening = text.rfind("<", max(done, named.start() - _TAG_LENGTH), named.start())
                tag = _TAG.match(text, opening, opening + _TAG_LENGTH) if opening >= 0 else None
                if (
                    tag
                    and tag.end() > named.end() - 1
                    and (role := _role(named[1])) not in (_PLAIN, _Role.PAIRS)
                ):
                    value = _TAG_VALUE.search(text, *tag.span())
                    if value and (other := self._named(plain := unescape(value[2]), role)) != plain:
                        yield value.start(2), (done := value.end(2)), other

    def _shapes(self, text: str, spans: Spans) -> Iterator[Edit]:
        for start, end in spans:
            if (other := SHAPES.sub(self._shape, piece := text[start:end])) != piece:
                yield start, end, other

    def _string(self, match: re.Match[str]) -> str:
        if match["key"]:
            return match[0]
        plain = _unescape(match["text"], "quoted")
        other = self._spread(plain)
        return match[0] if other == plain else msgspec.json.encode(other).decode()

    def _assignments(self, text: str, spans: Spans) -> Iterator[Edit]:
        """`password=x`, `"password": "x"`, a header line and a part of a multipart form."""
        done = 0
        for named in _names_in(text, spans):
            form, role = named.lastgroup or "", _role(named["name"])
            if role in (_PLAIN, _Role.PAIRS) or named.start() < done:
                continue
            value = _VALUES[form].match(text, named.end())
            if value and (raw := value[value.lastindex or 0]):
                is_prose = form == "setting" or (
                    form == "header" and role in _NAMES_IT and "-" not in named["name"]
                )
                if is_prose and not (
                    _begins_a_line(text, named.start()) or (is_token(raw) and " " not in raw)
                ):
                    continue  # As in "Invalid token: expired".
                start, end = value.span(value.lastindex or 0)
                plain = _unescape(raw, form)
                other = self._named(plain, role)
                if other != plain:
                    yield start, (done := end), _quoted_like(raw, other) if form == "bare" else other

    def _shape(self, match: re.Match[str]) -> str:
        kind = match.lastgroup or ""
        found = match[kind]
        if kind in ("path", "labelled", "vendor") and not (looks_random(found) or is_uuid(found)):
            return match[0]
        if kind != "card":
            other = self._swap(unquote(found) if kind == "userinfo" else found)
        elif is_card(card := unquote_plus(found)):
            other = self._swap(card).replace(" ", match["gap"] or "")
        else:
            return match[0]
        start, end = match.span(kind)
        return match.string[match.start() : start] + other + match.string[end : match.end()]


def edited(text: str, edits: Iterable[Edit]) -> str:
    """The edits are in order, and none overlaps another."""
    pieces, done = [], 0
    for start, end, other in edits:
        pieces += [text[done:start], other]
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def _moved(spans: Spans, edits: list[Edit]) -> Spans:
    """Where the spans are after the edits. An end that lay within an edit comes to lie after it."""
    starts = [start for start, _, _ in edits]
    shifts = list(accumulate(len(other) - (end - start) for start, end, other in edits))

    def move(place: int) -> int:
        at = bisect_left(starts, place) - 1
        return place if at < 0 else max(place, edits[at][1]) + shifts[at]

    return [(move(start), move(end)) for start, end in spans]


def _names_in(text: str, spans: Spans) -> Iterator[re.Match[str]]:
    """Each secret's name in the spans that a value follows, which may lie beyond them."""
    for start, end in spans:
        for word in _WORD.finditer(text, start, end):
            if (is_secret_name(word[0]) or names_a_token(word[0])) and (
                named := _NAMED.match(text, word.start())
            ):
                yield named


def _documents(text: str) -> Iterator[Tree]:
    """The text as JSON, or else its lines that are: server-sent events and JSON Lines."""
    text = text.lstrip("\ufeff \t\r\n")
    if text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(text)
            return
    for line in _JSON_LINE.findall(f"\n{text}") if "\n" in text else ():
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(line)


def _quoted_like(raw: str, other: str) -> str:
    """Percent-encodes `other`, but for the characters that `raw` has as they are."""
    if other.startswith("<configured"):
        return other
    bare = "".join(set(raw) - {"%"})
    return quote(other, bare).replace("%20", "+") if "+" in bare else quote(other, bare)


def _begins_a_line(text: str, at: int) -> bool:
    """As a name does in YAML and INI. A text of one line is more likely a message."""
    before = text[max(0, at - 80) : at]
    return not before.rpartition("\n")[2].strip(" \t-") and ("\n" in before or "\n" in text[at : at + 400])


@cached_for_these_names
def _roles_in(sql: str) -> tuple[_Role, _Role]:
    """Those of a statement's marked parameters, and of its others."""
    roles = set(map(_role, re.findall(r"\w+", sql))) - {_PLAIN, _Role.PAIRS, _Role.TOKEN}
    doubtful = roles <= {_Role.DOUBTFUL, _Role.AUTHORIZATION}
    marked = _Role.OWN if _Role.OWN in roles else _Role.DOUBTFUL if doubtful else _Role.SECRET
    return marked, _Role.TOKEN if TOKEN_TABLE.search(sql) else _Role.PAIRS


def _is_a_named_token(name: Tree, value: Tree) -> bool:
    return type(name) is type(value) is str and is_secret_name(name) and looks_random(value)


def _name_of(key: str, node: dict[str, Tree]) -> str:
    """The key, unless the rest of the node says more: `{"name": "DB_PASSWORD", "value": ...}`, or a private JWK."""
    if key in ("data", "stringData") and node.get("kind") == "Secret":  # Kubernetes'.
        return "secret"
    if key in ("value", "Value", "ParameterValue"):
        names = (node.get(label) for label in ("name", "Name", "key", "Key", "field", "ParameterKey"))
        return next(
            (name.rpartition("/")[2] for name in names if type(name) is str and _ONE_WORD.fullmatch(name)),
            key,
        )
    return "secret" if key in _PRIVATE_JWK_PARTS and "kty" in node else key


def _inner_role(name: str, outer: _Role) -> _Role:
    if outer in _NAMES_IT and name in ("S", "N", "B"):  # DynamoDB wraps each value in its type.
        return outer
    role = _role(name)
    if name in _DESCRIBE_A_SECRET and outer is not _Role.OWN:
        return role
    if outer in (_Role.TOKEN, _Role.OWN):
        return outer if role in (_PLAIN, _Role.PAIRS) else role
    return _Role.INSIDE_SECRET if role is _PLAIN and outer not in (_PLAIN, _Role.PAIRS) else role


def _unescape(raw: str, form: str) -> str:
    if form == "bare":
        return unquote_plus(raw)
    if form == "quoted" and "\\" in raw:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(f'"{raw}"', type=str)
    return raw
