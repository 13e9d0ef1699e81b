"""`Carnet` for one request to a hub."""

import ipaddress
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar, cast
from urllib.parse import urlsplit

from carnet.api import Carnet
from carnet.domain.capability import origin_of
from carnet.domain.results import Invoked
from carnet.doors.hub.access import Access
from carnet.doors.hub.replica import Replica, unrevealed
from carnet.errors import CarnetError
from carnet.features.broker.invoke import Call, perform
from carnet.runtime.local import Session
from carnet.storage.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class _Sitting:
    """All that a request needs of a session."""

    replica: Replica
    access: Access

    def run(self, work: Callable[[Store], T], reading_seconds: float = math.inf) -> T:
        return self.replica.run(self.access, work, reading_seconds)

    def expect_model(self, question: str = "") -> None:
        """No head start here: the other cores are for other requests."""


class Hosted(Carnet):
    def __init__(self, replica: Replica, access: Access, actor: str) -> None:
        self._cwd = self._project = self._module = None
        self._actor = actor
        self._session = cast(Session, _Sitting(replica, access))
        self._private_origins = replica.hub.settings.private_origins

    def _perform(self, call: Call) -> Invoked:
        # Anyone can approve a capability of their own vault, and so could aim the hub at its
        # neighbours. A name that changes its address after this look fails on its certificate.
        origin = call.capability.origin
        if origin not in map(origin_of, self._private_origins) and _is_private(origin):
            call.note("forbidden")
            raise CarnetError(
                "forbidden",
                f"{origin} is not on the public internet, so nothing was sent. Whoever runs the "
                "hub can list it under private_origins.",
            )
        with unrevealed():
            return perform(call)


def _is_private(origin: str) -> bool:
    # A name that has no address yet gets no benefit of the doubt.
    with suppress(OSError, ValueError):
        found = socket.getaddrinfo(urlsplit(origin).hostname, None)
        return not all(ipaddress.ip_address(address[0]).is_global for *_, address in found)
    return True
