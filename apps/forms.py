"""Reads a page's forms, with the values that a browser would send for them untouched."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

_BUTTONS = ("submit", "button", "image", "reset", "file")


@dataclass
class Form:
    action: str
    names: set[str] = field(default_factory=set)  # Of every control, whether or not it has a value.
    values: dict[str, list[str]] = field(default_factory=dict)


def forms(page: str) -> list[Form]:
    reader = _Reader()
    reader.feed(page)
    return reader.forms


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.forms: list[Form] = []
        self._form: Form | None = None
        self._templates = 0
        self._select = self._textarea = ""
        self._multiple = False

    def handle_starttag(self, tag: str, pairs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in pairs}
        self._templates += tag == "template"
        if self._templates:
            return
        if tag == "form":
            self._form = Form(attributes.get("action", ""))
            self.forms.append(self._form)
        elif self._form and tag == "option" and self._select:
            self._option(self._form.values.setdefault(self._select, []), attributes)
        elif self._form and attributes.get("name") and "disabled" not in attributes:
            self._control(self._form, tag, attributes)

    def _control(self, form: Form, tag: str, attributes: dict[str, str]) -> None:
        name, kind = attributes["name"], attributes.get("type")
        form.names.add(name)
        if tag == "select":
            self._select, self._multiple = name, "multiple" in attributes
        elif tag == "textarea":
            self._textarea, form.values[name] = name, [""]
        elif kind in ("checkbox", "radio"):
            if "checked" in attributes:
                form.values.setdefault(name, []).append(attributes.get("value", "on"))
        elif tag == "input" and kind not in _BUTTONS:
            form.values.setdefault(name, []).append(attributes.get("value", ""))

    def _option(self, chosen: list[str], attributes: dict[str, str]) -> None:
        value = attributes.get("value", "")
        if self._multiple:
            chosen += [value] * ("selected" in attributes)
        elif "selected" in attributes or not chosen:
            chosen[:] = [value]

    def handle_data(self, data: str) -> None:
        if self._form and self._textarea:
            self._form.values[self._textarea] = [data.lstrip("\r\n")]

    def handle_endtag(self, tag: str) -> None:
        self._templates -= tag == "template"
        if tag == "form" and not self._templates:
            self._form = None
        elif tag in ("select", "textarea"):
            self._select = self._textarea = ""
