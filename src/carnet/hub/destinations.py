"""The check on outgoing connections to addresses that users or clients supply."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from carnet.errors import CarnetError
from carnet.hub.settings import HubSettings
from carnet.model.capability import origin_of


def check_destination(settings: HubSettings, origin: str) -> None:
    """Refuse a private origin unless it is listed. DNS rebinding later fails the TLS check."""
    if origin not in map(origin_of, settings.private_origins) and _is_private(origin):
        raise CarnetError(
            "forbidden",
            f"{origin} is not on the public internet, so nothing was sent. Whoever runs the "
            "hub can list it under private_origins.",
        )


def _is_private(origin: str) -> bool:
    # A name that does not resolve counts as private.
    with suppress(OSError, ValueError):
        found = socket.getaddrinfo(urlsplit(origin).hostname, None)
        return not all(ipaddress.ip_address(address[0]).is_global for *_, address in found)
    return True
