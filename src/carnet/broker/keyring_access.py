"""Access to the system keyring of whoever made the request.

The `keyring` library picks a backend by the process's environment and caches it, so a caller with a
different environment is served by a subprocess.
"""

import json
import os
import subprocess
import sys

from carnet.errors import CarnetError
from carnet.system.environment import variables

_BACKEND_VARIABLES = (
    *("DBUS_SESSION_BUS_ADDRESS", "PYTHON_KEYRING_BACKEND", "HOME", "XDG_CURRENT_DESKTOP"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
)
_UNLOCKING_SECONDS = 120


def use_keyring(function: str, *arguments: str) -> str | None:
    """Call the `keyring` library's `get_password`, `set_password` or `delete_password`."""
    try:
        if all(variables().get(name) == os.environ.get(name) for name in _BACKEND_VARIABLES):  # noqa: TID251
            return _call(function, *arguments)
        said = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([function, *arguments]).encode(),
            env=variables(),
            capture_output=True,
            timeout=_UNLOCKING_SECONDS,
            check=True,
        )
        value: str | None = json.loads(said.stdout)
    except Exception:  # noqa: BLE001
        # Each backend raises its own exceptions, and their messages may quote the secret.
        raise CarnetError(
            "secrets_locked",
            "The system's keyring is missing or locked. Unlock it, or set CARNET_SECRETS_KEY to a "
            "passphrase to use an encrypted file instead.",
        ) from None
    return value


def _call(function: str, *arguments: str) -> str | None:
    import keyring

    value: str | None = getattr(keyring, function)(*arguments)
    return value


if __name__ == "__main__":
    print(json.dumps(_call(*json.load(sys.stdin))))
