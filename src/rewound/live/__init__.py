"""Inside a running service: rate-limit middleware, and a shadow that answers what-ifs on live traffic."""

from rewound.live.shadow import LiveShadow, WhatIf

__all__ = ["LiveShadow", "WhatIf"]
