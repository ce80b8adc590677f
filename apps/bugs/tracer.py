"""Runs inside a site: appends each line of the site's code that runs to `lines-run`, once."""

import os
import sys
import threading


def start():
    root, seen = os.getcwd() + os.sep, set()
    output = os.open("lines-run", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def on_line(frame, event, argument):
        if event == "line" and (place := (frame.f_code.co_filename, frame.f_lineno)) not in seen:
            seen.add(place)
            os.write(output, f"{place[0].removeprefix(root)}:{place[1]}\n".encode())
        return on_line

    def on_call(frame, event, argument):
        return on_line if frame.f_code.co_filename.startswith(root) else None

    threading.settrace(on_call)
    sys.settrace(on_call)
