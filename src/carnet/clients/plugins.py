"""Whether a plugin's server is needed, in a client that `setup` may have connected too."""

import shutil
from collections.abc import Mapping

from carnet.clients.registry import client_named
from carnet.system.environment import using


def is_second_server(environment: Mapping[str, str]) -> bool:
    client = environment.get("CARNET_PLUGIN", "")
    if not client_named(client).starts_duplicate_servers:
        return False
    from carnet.clients.catalog import known_clients
    from carnet.clients.changes import registered

    with using(environment):
        entry = registered(known_clients()[client])
    return isinstance(entry, dict) and bool(shutil.which(str(entry.get("command"))))
