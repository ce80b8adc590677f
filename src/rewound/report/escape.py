"""Users' text stays text, wherever it is written."""


def printable(text: str) -> str:
    """One line for a terminal: controls, line breaks and direction marks are shown as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
