"""httpx2, whose transports are those of httpx under another name."""

from rewound.effects.adapters.http.httpx_transports import patch


def install() -> None:
    import httpx2

    patch(httpx2)
