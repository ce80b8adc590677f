"""Finds the client behind proxies. The live middleware and the log readers both ask here."""

import re
from collections.abc import Iterable
from ipaddress import ip_address, ip_network


class TrustedProxies:
    """How many proxies stand in front, or their networks."""

    def __init__(self, trusted: int | str | Iterable[str]) -> None:
        networks = [trusted] if isinstance(trusted, str) else trusted
        self._hops = networks if isinstance(networks, int) else 0
        self._networks = [] if isinstance(networks, int) else [ip_network(each, False) for each in networks]

    def __bool__(self) -> bool:
        return bool(self._hops or self._networks)

    def client(self, peer: str | None, forwarded_for: str) -> str:
        """The nearest address that no trusted proxy has. Whatever lies left of it, the client could have written.

        A `peer` of None has no address, and is taken for a proxy.
        """
        client, proxies = peer or "", max(self._hops, peer is None)
        for passed, hop in enumerate(filter(None, map(str.strip, reversed(forwarded_for.split(","))))):
            if passed >= proxies and not self._is_proxy(client):
                break
            client = without_port(hop)
        return client

    def _is_proxy(self, text: str) -> bool:
        if not self._networks:
            return False
        try:
            address = ip_address(text)
        except ValueError:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in self._networks)


def without_port(hop: str) -> str:
    return re.sub(r"^\[(.*)\](?::\d+)?$|^([^:]*):\d+$", r"\1\2", hop) if ":" in hop else hop
