"""The backend that runs one hub request's operations, with its token's permissions."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from carnet.errors import CarnetError
from carnet.hub.access import Access
from carnet.hub.replica import Replica, masking_storage_errors
from carnet.model.layout import PERSONAL
from carnet.model.origin import Origin
from carnet.runtime.backend import Requester
from carnet.runtime.dispatch import perform
from carnet.runtime.operations import find


@dataclass(frozen=True)
class HubBackend:
    replica: Replica
    access: Access

    def call(self, operation: str, arguments: Mapping[str, Any], origin: Origin) -> object:
        found, access = find(operation), self.access
        if not found.rules.hub:
            raise CarnetError("forbidden", f"A hub does not offer {operation}.")
        # Refuse a read-only token early. The store checks each vault as it is written to.
        if found.rules.hub == "writer" and not any(map(access.may_write, access.vaults.values())):
            access.writable(arguments.get("vault") or next(iter(access.vaults), PERSONAL))
        with masking_storage_errors():
            return perform(
                found,
                arguments,
                origin,
                lambda work: self.replica.run(access, work, found.rules.index_seconds),
            )


def hub_requester(replica: Replica, access: Access, actor: str) -> Requester:
    return Requester(HubBackend(replica, access), Origin(actor=actor, environment=os.environ))
