"""The environment variables that Carnet's server needs, and that some clients withhold."""

import re
from contextlib import suppress

from carnet.errors import CarnetError
from carnet.store.config import Home, Settings
from carnet.text.secrets import find_secret

_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "https_proxy", "http_proxy", "all_proxy")
SENSITIVE = (
    "SSH_AUTH_SOCK",
    "CARNET_SECRETS_KEY",
    "HF_TOKEN",
    "GIT_SSL_CERT",
    "GIT_SSL_KEY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "PYTHON_KEYRING_BACKEND",
    *_PROXIES,
)
PLAIN = (
    # The keyring, which git's credential helpers use too.
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    "XDG_CURRENT_DESKTOP",
    "XDG_DATA_HOME",
    # How git reaches a remote.
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_SSH_VARIANT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GIT_PROXY_COMMAND",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "XDG_CONFIG_HOME",
    "NO_PROXY",
    "no_proxy",
    # Where the embedding model is.
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_ENDPOINT",
    "XDG_CACHE_HOME",
    # Hooks inherit these, and the server has to agree with them.
    "CARNET_HOME",
    "CARNET_PROJECT",
    "CARNET_OFF",
    "CARNET_AUTO_SYNC",
    "CARNET_DAEMON",
    "CARNET_DAEMON_IDLE",
    "CARNET_EMBEDDING_MODEL",
    "CARNET_MODEL_URL",
    "CARNET_MODEL_NAME",
)


def needed_names(home: Home) -> list[str]:
    """Return the names of all environment variables that a client must pass to Carnet's server.

    Unset ones are included, since the shell that runs `setup` may lack some, such as ssh-agent's.
    """
    return list(dict.fromkeys([*sensitive_names(home), *PLAIN]))


def sensitive_names(home: Home) -> list[str]:
    """Return the environment variables that the server needs and a client may withhold as secret.

    A client may judge by a variable's name, or by the password in a proxy's URL.
    """
    with suppress(CarnetError, OSError):
        key = Settings.read(home.config_file).get("model.api_key_env", str) or ""
        # Someone may have put the key itself in this setting, instead of a variable's name.
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) and not find_secret(key):
            return list(dict.fromkeys([*SENSITIVE, key]))
    return list(SENSITIVE)
