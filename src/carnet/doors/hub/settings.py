"""A hub's folder, which replicas share, and the `[hub]` table of the `config.toml` in it."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import tomlkit

from carnet.domain.text import decode
from carnet.doors.hub.sign_on_settings import SignOn
from carnet.errors import CarnetError
from carnet.storage.config import Config, Home, Settings, replace_file

_MEGABYTE = 1024 * 1024


@dataclass(frozen=True)
class HubSettings:
    root: Path
    core: Config
    """The models and the policy, which are set as in a home."""
    database: str
    url: str | None
    requests_per_minute: int
    push_bytes: int
    vault_bytes: int
    private_origins: frozenset[str]
    public_packets: bool
    sign_on: SignOn | None

    @classmethod
    def read(cls, root: Path) -> "HubSettings":
        home = Home(root)
        settings = Settings.read(home.config_file)

        def number(name: str, default: int) -> int:
            value = settings.get(f"hub.{name}", int)
            if value is not None and value < 1:
                raise settings.error(f"needs at least 1 for hub.{name}")
            return int(value or default)

        url = settings.get("hub.url", str)
        return cls(
            root=home.root,
            # One name for all replicas, so that each sees the same memories.
            core=replace(home.config(), machine="hub"),
            database=os.environ.get("CARNET_HUB_DATABASE")
            or settings.get("hub.database", str)
            or f"sqlite:///{home.root / 'hub.sqlite'}",
            url=url and checked_base(url),
            requests_per_minute=number("requests_per_minute", 6000),
            push_bytes=number("push_megabytes", 100) * _MEGABYTE,
            vault_bytes=number("vault_megabytes", 1000) * _MEGABYTE,
            private_origins=frozenset(map(str, settings.get("hub.private_origins", list) or ())),
            public_packets=settings.get("hub.public_packets", bool) is not False,
            sign_on=SignOn.read(settings),
        )


def with_values(config: bytes, **values: str | None) -> bytes:
    """A `config.toml` with these of its `[hub]` values set, or with None removed."""
    document = tomlkit.parse(decode(config))
    table = document.setdefault(next((k for k in document if k.lower() == "hub"), "hub"), {})
    for name in [name for name in table if name.lower() in values]:
        del table[name]
    table.update({name: value for name, value in values.items() if value})
    return tomlkit.dumps(document).encode()


def configure(root: Path, **values: str | None) -> None:
    """Create the folder, and set those of the values that are given."""
    database, overriding = values.get("database"), os.environ.get("CARNET_HUB_DATABASE")
    if database and overriding and database != overriding:
        raise CarnetError(
            "invalid", "CARNET_HUB_DATABASE names another database than --database. Give only one."
        )
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = root / "config.toml"
    # For its complaint, which names the file, if that is not TOML.
    Settings.read(file)
    given = {name: value for name, value in values.items() if value}
    replace_file(file, with_values(file.read_bytes() if file.exists() else b"", **given))


def checked_base(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+", base := url.strip().rstrip("/").lower(), re.A):
        raise CarnetError("invalid", "A hub's URL has no path, as in https://hub.example.com.")
    return base
