"""botocore's signatures. They cover headers and a host that a replay may change, and the request itself is compared."""

import sys

from rewound.effects.adapters.intercepting import housekeeping


def install() -> None:
    for method in ("string_to_sign", "signature"):
        housekeeping(sys.modules["botocore.auth"].SigV4Auth, method)
