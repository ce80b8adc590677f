"""QR codes, which often hold a token or the seed of one-time codes. What goes into one is compared.

Its picture is masked as a configured secret is: no stand-in can be put into a picture, and anybody could scan it.
"""

import sys
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO, StringIO
from typing import Any

from rewound.effects.adapters.intercepting import intercept
from rewound.effects.codec import Secret, encodable
from rewound.effects.gateway import Scope, current
from rewound.effects.gateway.boundary import Watching
from rewound.effects.patching import Function

PORT = "qr"
# Takes the result and the arguments of a method that has returned. It gives None where there is nothing to compare.
Describe = Callable[..., dict[str, Any] | None]


def _compared(owner: Any, name: str, operation: str, describe: Describe) -> None:
    """The method really runs, in a replay too, and is then a call with no answer."""

    def watch(scope: Scope, /, *args: Any, **kwargs: Any) -> Watching:
        result, error = yield None
        if error is None and (request := describe(result, *args, **kwargs)):
            scope.record(PORT, operation, request, reads=True).close(None)

    def serve(live: Function, /, *args: Any, **kwargs: Any) -> Any:
        result, scope = live(*args, **kwargs), current()
        is_recorded = scope and scope.run.has_recording and scope.run.version >= 2
        if scope and is_recorded and (request := describe(result, *args, **kwargs)):
            scope.serve(PORT, operation, request, reads=True)
        return result

    intercept(owner, name, watch, serve)


def _options(*args: Any, **kwargs: Any) -> dict[str, Any]:
    return {
        str(name): value if encodable(value) else getattr(value, "__name__", type(value).__name__)
        for name, value in [*enumerate(args), *kwargs.items()]
    }


def _returned(picture: str | bytes, code: object, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    data = picture.encode() if isinstance(picture, str) else picture
    if data.startswith(b"data:"):
        spellings = [data.partition(b",")[2]]
    else:  # An app may drop the XML declaration, or add an attribute.
        spellings = [b64encode(data), data.partition(b"<svg")[2].strip() or data]
    return {"picture": [Secret(each.decode("latin-1")) for each in spellings]} | _options(*args, **kwargs)


def _saved(_: None, code: object, /, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
    out = args[0] if args else kwargs.pop("stream", None) or kwargs.pop("out", None)
    return (
        _returned(out.getvalue(), code, *args[1:], **kwargs) if isinstance(out, BytesIO | StringIO) else None
    )


def install_qrcode() -> None:
    def describe(_: object, code: Any, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        data = b"".join(chunk.data for chunk in code.data_list).decode(errors="backslashreplace")
        how = {
            name: getattr(code, name) for name in ("error_correction", "box_size", "border", "image_factory")
        }
        return {"data": data} | _options(*args, **(how | kwargs))

    _compared(sys.modules["qrcode.main"].QRCode, "make_image", "make", describe)


def install_qrcode_svg() -> None:
    image = sys.modules["qrcode.image.svg"].SvgFragmentImage
    _compared(image, "save", "draw", _saved)
    _compared(image, "to_string", "draw", _returned)


def install_qrcode_pil() -> None:
    _compared(sys.modules["qrcode.image.pil"].PilImage, "save", "draw", _saved)


def install_qrcode_pure() -> None:
    _compared(sys.modules["qrcode.image.pure"].PyPNGImage, "save", "draw", _saved)


def install_segno() -> None:
    segno = sys.modules["segno"]
    _compared(segno, "make", "make", lambda _, /, *args, **kwargs: _options(*args, **kwargs))
    _compared(segno.QRCode, "save", "draw", _saved)
    for name in ("png_data_uri", "svg_data_uri"):  # `svg_inline` calls `save`.
        _compared(segno.QRCode, name, "draw", _returned)
