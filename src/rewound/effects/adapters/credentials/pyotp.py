"""One-time codes. Each is a few digits of an HMAC, which no stand-in for the whole digest can give back."""

import sys
from operator import itemgetter
from typing import Any

from rewound.effects.adapters.credentials import credential_port
from rewound.effects.adapters.intercepting import Described
from rewound.effects.codec import Secret


def _describe(given: dict[str, Any]) -> Described:
    otp = given["self"]
    request = {"secret": Secret(otp.secret), "counter": given["input"], "digits": otp.digits}
    return Described(
        "pyotp", "generate", request, save=lambda code: {"otp": Secret(code)}, load=itemgetter("otp")
    )


def install() -> None:
    credential_port(sys.modules["pyotp"].OTP, "generate_otp", _describe, since=2)
