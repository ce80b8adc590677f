"""Logs and tables, read into columns: who asked, when, and at what cost."""

from rewound.traffic.arrivals import Arrivals, Batch, View
from rewound.traffic.blocks import Portion
from rewound.traffic.options import ReadOptions, Selection
from rewound.traffic.scan import Scan, open_traffic, read_traffic
from rewound.traffic.sources import expand_sources, open_bytes
from rewound.traffic.tally import BadLine, Reading, Tally

__all__ = [
    "Arrivals",
    "BadLine",
    "Batch",
    "Portion",
    "ReadOptions",
    "Reading",
    "Scan",
    "Selection",
    "Tally",
    "View",
    "expand_sources",
    "open_bytes",
    "open_traffic",
    "read_traffic",
]
