"""Users' text stays text, wherever it is written."""

import re


def printable(text: str) -> str:
    """One line for a terminal: controls, line breaks and direction marks are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def markdown(text: str) -> str:
    """Entities, unlike backslashes, mean the same in a table cell as anywhere else. Nobody is mentioned."""
    escaped = re.sub(
        r"[\\`*_{}\[\]<>#|~&$!@]|:(?=//)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", printable(text)
    )
    return escaped.replace("&#64;", "&#64;&#8203;")


def markdown_code(text: str) -> str:
    if re.fullmatch(r"[^`|\\<>&]+", text) and text.isprintable() and text.strip():
        return f"`{text}`"
    return f"<code>{markdown(text).replace('&#8203;', '')}</code>"
