"""Columns of IP addresses: the network that each lies in, and which of some networks holds it."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rewound.traffic.series import each_distinct, mended

Span: TypeAlias = tuple[int, int]  # the first and last address, as numbers
_IPV4 = 1 << 128  # where IPv4 lies: past IPv6, so that `::/0` holds none of it


@lru_cache(maxsize=1 << 16)
def number_of(text: str) -> int | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    address = getattr(address, "ipv4_mapped", None) or address
    return int(address) + _IPV4 * (address.version == 4)


def span_of(network: str) -> Span:
    """Of an address or a CIDR. Raises ValueError for anything else."""
    parsed = ip_network(network.strip(), strict=False)
    offset = _IPV4 * (parsed.version == 4)
    return int(parsed[0]) + offset, int(parsed[-1]) + offset


class Networks:
    """Numbers some spans from 0. Where they overlap the narrowest wins, and of equal ones the last."""

    def __init__(self, spans: Iterable[Span]) -> None:
        spans = list(spans)
        self._edges = sorted({0, *(first for first, _ in spans), *(last + 1 for _, last in spans)})
        self._owners = np.full(len(self._edges), -1, np.int32)
        for number in sorted(range(len(spans)), key=lambda each: spans[each][0] - spans[each][1]):
            first, last = spans[number]
            self._owners[bisect_right(self._edges, first) - 1 : bisect_right(self._edges, last)] = number
        self._ipv4_edges = np.array([min(max(edge - _IPV4, -1), 1 << 32) for edge in self._edges])

    def holder(self, text: str, otherwise: str = "") -> int:
        """The number of the span that holds the address, or -1. `otherwise` stands in for text that is no address."""
        number = number_of(otherwise) if number_of(text) is None else number_of(text)
        return -1 if number is None else int(self._owners[bisect_right(self._edges, number) - 1])

    def holders(self, texts: pl.Series, otherwise: str = "") -> NDArray[np.int32]:
        def of_distinct(some: pl.Series) -> pl.Series:
            numbers = _ipv4_numbers(some)
            owners = self._owners[self._ipv4_edges.searchsorted(numbers.fill_null(0).to_numpy(), "right") - 1]
            owners[numbers.is_null().to_numpy()] = self.holder(otherwise)
            ipv6 = some.str.contains(":", literal=True)
            owners[ipv6.to_numpy()] = [self.holder(text, otherwise) for text in some.filter(ipv6)]
            return pl.Series(owners)

        return each_distinct(texts.fill_null(""), of_distinct).to_numpy()


def _ipv4_numbers(texts: pl.Series) -> pl.Series:
    *octets, rest = texts.str.split_exact(".", 4).struct.unnest()
    a, b, c, d = (each.cast(pl.UInt8, strict=False).cast(pl.Int64) for each in octets)
    return (((a * 256 + b) * 256 + c) * 256 + d).set(rest.is_not_null(), None)


def network_of(texts: pl.Series, ipv4_bits: int, ipv6_bits: int) -> pl.Series:
    """Each address as its network, such as `2001:db8::/64`. Text that is no address stays as it is."""

    def masked(text: str) -> str:
        if (number := number_of(text)) is None:
            return text
        is_ipv4 = number >= _IPV4
        kind, bits, width = (IPv4Address, ipv4_bits, 32) if is_ipv4 else (IPv6Address, ipv6_bits, 128)
        first = kind(number % (1 << width) >> width - bits << width - bits)
        return str(first) if bits == width else f"{first}/{bits}"

    def every(some: pl.Series) -> pl.Series:
        return each_distinct(some, lambda distinct: pl.Series(list(map(masked, distinct)), dtype=pl.String))

    odd = texts.str.contains(":", literal=True) if ipv4_bits == 32 else texts.is_not_null()
    return mended(texts, odd, texts, every)
