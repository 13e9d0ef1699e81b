"""Carnet's home folder and the settings in its `config.toml`."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError, disk_errors
from carnet.model.layout import PERSONAL
from carnet.model.policy import Policy
from carnet.store.locks import Lock
from carnet.system import files as disk
from carnet.system import private_folders
from carnet.system.environment import variables
from carnet.system.files import flush, flush_folders, remove_tree
from carnet.system.home_root import home_id, home_root, local_folder, local_name, was_moved_away
from carnet.system.locality import disk_of
from carnet.text.plain import decode, folded

KINDS = (PERSONAL, "team", "org")
VAULT_NAME = r"[a-z0-9][a-z0-9_-]{0,39}"

# Any `policy` key matches here, because the policy rejects unknown keys itself.
_HOME_KEYS = (
    r"machine|embedding\.model|model\.(?:base_url|client|name|api_key_env|timeout)"
    r"|vaults\.[^.]+\.(?:kind|read_only|binding)|policy\..+"
    r"|delivery\.(?:(?:start|session)_budget|lessons)"
    r"|conversations\.(?:follow|briefs|exclude|keep_days|max_megabytes)"
    r"|curator\.(?:model|minutes|daily_tokens)"
)


@dataclass(frozen=True)
class VaultConfig:
    """This machine's settings for one vault."""

    kind: str = PERSONAL
    read_only: bool = False
    binding: bool = False
    """Whether the user accepts this vault's binding rules, which override their own values."""


@dataclass(frozen=True)
class LanguageModelConfig:
    """The user's own language model: behind an OpenAI-compatible endpoint, or a coding client."""

    base_url: str = ""
    name: str = ""
    api_key_env: str = ""
    timeout: float = 30
    client: str = ""
    """A coding client to run without tools, in place of the endpoint. `name` is then optional."""


@dataclass(frozen=True)
class ConversationsConfig:
    follow: bool | None = None
    """Whether to archive new conversations automatically. None until the user is asked."""
    exclude: tuple[str, ...] = ()
    """The folders and project names whose conversations stay out of the archive."""
    keep_days: int = 365
    max_megabytes: int = 2000
    briefs: bool = True
    """Whether an earlier episode arrives unasked, with a task or an error that it is about."""


@dataclass(frozen=True)
class CuratorConfig:
    model: str = ""
    """The model that a coding client curates with. Empty for the client's default."""
    minutes: int = 20
    """The deadline of one run."""
    daily_tokens: int = 500_000


@dataclass(frozen=True)
class Config:
    """The settings from a home's `config.toml`."""

    machine: str
    embedding_model: str | None
    """A Hugging Face id, a folder or "none". None stands for the default model."""
    vaults: dict[str, VaultConfig]
    policy: Policy
    language_model: LanguageModelConfig | None = None
    start_budget: int = 900
    session_budget: int = 8000
    """The most tokens that hooks add after a session's start. Compaction resets the count."""
    asks_for_lessons: bool = True
    conversations: ConversationsConfig = ConversationsConfig()
    curator: CuratorConfig = CuratorConfig()


class Home:
    """The folder that holds a user's vaults, settings, state and caches."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(home_root(root))
        self.config_file = self.root / "config.toml"
        self.state = self.root / "state"
        self.artifacts = self.state / "artifacts"
        self._pinned: str | None = None

    @cached_property
    def local(self) -> Path | None:
        """A local folder for the cache and daemon, if the home is on a remote or synced disk."""
        with disk_errors():
            return make_local_folder(self.root)

    @cached_property
    def cache(self) -> Path:
        return (self.local or self.root) / "cache"

    @cached_property
    def locks(self) -> Path:
        """The folder for lock files. A home on a network disk holds them, for all its machines."""
        return self.local if self.local and disk_of(self.state) != "network" else self.state

    @cached_property
    def archive(self) -> Path:
        """The conversation archive's path. Once on a local disk, it stays if the home moves."""
        usual = self.state / "conversations"
        if self.local:
            self.create()
        own = local_archive(id := home_id(str(self.root)))
        if self.local and id and not own.is_dir():
            bring_archive(usual, own)
        return (own if own.is_dir() else usual) / "archive.sqlite"

    def pin(self, id: str = "") -> None:
        """Remember the home's id, so that `has_moved` can tell if its folder is moved or replaced.

        Without `id`, the id is read from the folder. An id that is already remembered is kept.
        """
        self._pinned = self._pinned or id or home_id(str(self.root))

    @property
    def has_moved(self) -> bool:
        return bool(self._pinned) and self._pinned != home_id(str(self.root))

    def require_unmoved(self) -> None:
        if self.has_moved or was_moved_away(str(self.root)):
            raise CarnetError(
                "home_moved",
                f"Carnet's home {self.root} was moved, deleted or replaced while in use, so "
                "nothing was read or saved. The user can put it back, or set CARNET_HOME to its "
                "new place and restart the agents and programs that use it.",
            )

    def create(self) -> None:
        self.require_unmoved()
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.state.mkdir(mode=0o700, exist_ok=True)
        if self._pinned == "":
            self.pin()

    def remedy(self, command: str) -> str:
        """Return the words that tell a user how to run an approval or secret `command` here."""
        return f"run `carnet {command}` here"

    def read_state(self, name: str) -> dict[str, Any]:
        """Read the JSON object in the file `state/<name>`, or return {} if the file is missing."""
        path = self.state / name
        try:
            return dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError) as error:
            raise CarnetError("config", f"{path} is damaged. Restore it or delete it.") from error

    def save_state(self, name: str, text: str) -> None:
        self.create()
        replace_file(self.state / name, text.encode())

    def vault_root(self, name: str) -> Path:
        return self.root / "vault" if name == PERSONAL else self.root / "vaults" / name

    def configure(self, table: str, key: str, value: object) -> None:
        """Set a value in `config.toml`, or with None remove it. Comments are kept."""
        import tomlkit

        file = self.config_file.resolve()
        document = tomlkit.parse(decode(file.read_bytes()) if file.exists() else "")
        table = next((name for name in document if name.lower() == table), table)
        values = document.setdefault(table, tomlkit.table(is_super_table=isinstance(value, dict)))
        key = next((name for name in values if name.lower() == key), key)
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value
        replace_file(file, tomlkit.dumps(document).encode())

    def config(self) -> Config:
        settings = Settings.read(self.config_file)
        return Config(
            machine=folded(settings.get("machine", str) or _host_name()),
            embedding_model=variables().get("CARNET_EMBEDDING_MODEL")
            or settings.get("embedding.model", str),
            vaults={PERSONAL: VaultConfig()} | _shared_vaults(settings),
            policy=settings.policy(Policy().amended),
            language_model=_language_model(settings),
            # Clients cut a hook's text at 10,000 characters.
            start_budget=_budget(settings, "start_budget", 150, 2400),
            session_budget=_budget(settings, "session_budget", 0, 1_000_000),
            asks_for_lessons=settings.get("delivery.lessons", bool) is not False,
            conversations=_conversations(settings),
            curator=_curator(settings),
        )

    def unknown_settings(self) -> list[str]:
        """List the unknown keys in `config.toml`, which are allowed as a newer Carnet's."""
        keys = _dotted_keys(Settings.read(self.config_file).values)
        return [key for key in keys if not re.fullmatch(_HOME_KEYS, key.lower().replace("-", "_"))]


class Settings:
    """A TOML settings file. People edit it, so every error names the file and the key."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        try:
            self.values = _parsed(data) if data else {}
        except (ValueError, CarnetError, RecursionError) as error:
            raise self.error(f"is not valid TOML ({error})") from error

    @classmethod
    def read(cls, path: Path) -> "Settings":
        return cls(str(path), path.read_bytes() if path.is_file() else b"")

    def get(self, key: str, kind: type) -> Any:
        """Return the setting with this dotted key, in any letter case, or None if it is not set."""
        value: Any = self.values
        names = key.lower().split(".")
        for depth, name in enumerate(names, 1):
            if not isinstance(value, dict):
                raise self.error(f"has a value where {key} needs a table")
            dashed = name.replace("_", "-") if depth == len(names) else name
            found = ([v for k, v in value.items() if k.lower() == way] for way in (name, dashed))
            value, *others = next(filter(None, found), [None])
            if others:
                raise self.error(f"spells {name} in two ways")
            if value is None:
                return None
        if kind is float and type(value) is int:
            return value
        if type(value) is not kind:
            wanted = {str: "quoted text", int: "a number", bool: "true or false", dict: "a table"}
            wanted[list] = "a list"
            raise self.error(f"needs {wanted[int if kind is float else kind]} for {key}")
        return value

    def policy(self, read: Callable[[dict[str, Any]], Policy]) -> Policy:
        try:
            return read(self.get("policy", dict) or {})
        except ValueError as error:
            raise self.error(f"has a mistake in its policy: {error}") from error

    def error(self, what: str) -> CarnetError:
        return CarnetError("config", f"{self.name} {what}. Correct the file.")


@lru_cache(maxsize=32)
def _parsed(data: bytes) -> dict[str, Any]:
    """Parse TOML, with a cache because a server reads the same few files at every request."""
    import tomllib

    # tomllib takes quadratic time on a dotted key, and a shared vault can supply a long one.
    if len(data) > 64 * 1024 or any(line.count(b".") > 500 for line in data.split(b"\n")):
        raise ValueError("it is over 64 KB, or has a line with over 500 dots")
    return tomllib.loads(decode(data))


def _dotted_keys(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in table.items():
        # The deepest settings are `vaults.NAME.KEY`.
        if isinstance(value, dict) and prefix.count(".") < 2:
            yield from _dotted_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def replace_file(path: Path, content: bytes, mode: int = 0o600, *, durable: bool = True) -> None:
    """Replace a file atomically, so that a reader or a crash finds the old or the new contents."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            if durable:
                disk.flush(file.fileno())
        disk.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _shared_vaults(settings: Settings) -> dict[str, VaultConfig]:
    vaults = {}
    for name in settings.get("vaults", dict) or {}:
        if name == PERSONAL or not re.fullmatch(VAULT_NAME, name):
            raise settings.error(f"cannot call a shared vault {name!r}")
        kind = (settings.get(f"vaults.{name}.kind", str) or "team").lower()
        if kind not in KINDS[1:]:
            raise settings.error(f"needs team or org for vaults.{name}.kind")
        switches = (settings.get(f"vaults.{name}.{key}", bool) for key in ("read_only", "binding"))
        vaults[name] = VaultConfig(kind, *map(bool, switches))
    return vaults


def _budget(settings: Settings, name: str, least: int, most: int) -> int:
    tokens = settings.get(f"delivery.{name}", int)
    if tokens is not None and not least <= tokens <= most:
        raise settings.error(f"needs from {least} to {most:,} tokens for delivery.{name}")
    return int(getattr(Config, name) if tokens is None else tokens)


def _conversations(settings: Settings) -> ConversationsConfig:
    exclude = settings.get("conversations.exclude", list) or []
    if not all(isinstance(entry, str) for entry in exclude):
        raise settings.error("needs quoted folders and names for conversations.exclude")
    limits = {}
    for name in ("keep_days", "max_megabytes"):
        if (limit := settings.get(f"conversations.{name}", int)) is not None:
            if not 0 < limit <= 1_000_000:
                raise settings.error(f"needs from 1 to 1,000,000 for conversations.{name}")
            limits[name] = limit
    follow, briefs = (settings.get(f"conversations.{name}", bool) for name in ("follow", "briefs"))
    return ConversationsConfig(follow, tuple(exclude), **limits, briefs=briefs is not False)


def _language_model(settings: Settings) -> LanguageModelConfig | None:
    url = variables().get("CARNET_MODEL_URL") or settings.get("model.base_url", str) or ""
    name = variables().get("CARNET_MODEL_NAME") or settings.get("model.name", str) or ""
    client = (settings.get("model.client", str) or "").lower()
    if url.lower() == "none" or not (url or name or client):
        return None
    timeout = settings.get("model.timeout", float)
    if timeout is not None and not 0 < timeout <= 3600:
        raise settings.error("needs more than 0 and at most 3600 seconds for model.timeout")
    if client and url:
        raise settings.error("needs model.client or model.base_url, but not both")
    key = settings.get("model.api_key_env", str) or ""
    return LanguageModelConfig(url, name, key, timeout or (120 if client else 30), client)


def _host_name() -> str:
    name = os.uname().nodename if hasattr(os, "uname") else variables().get("COMPUTERNAME", "")
    return name.partition(".")[0] or "localhost"


def make_local_folder(root: Path) -> Path | None:
    """Create and return a local folder for the cache and daemon of a remote or synced home.

    Returns None if the home is on a local disk, or no local folder can be made.
    """
    if (made := local_folder(str(root))) or disk_of(root) == "local":
        return Path(made) if made else None
    for parent in (Path(own) for own in private_folders() if disk_of(own) == "local"):
        with suppress(OSError):
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (parent / local_name(str(root))).mkdir(mode=0o700, exist_ok=True)
        if made := local_folder(str(root)):
            # The old index holds memories' texts, and a purge would no longer reach it.
            remove_tree(root / "cache")
            return Path(made)
    return None


def local_archive(home_id: str) -> Path:
    """Return the conversation archive's local folder, named by home id so the home can move."""
    return Path(private_folders()[0], f"conversations-{home_id}")


def bring_archive(usual: Path, local: Path) -> None:
    """Move the conversation archive to a local disk, if that is needed and possible.

    On a network disk, whose locks reach other machines, the archive stays, and is opened without a
    write-ahead log. It also stays if the only local folders are ones that the system clears, since
    it cannot be rebuilt.
    """
    if (disk := disk_of(usual)) in ("local", "network") or disk_of(local) != "local":
        return
    local.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lock(local.with_suffix(".lock")).held():
        if not local.is_dir():
            _copy(usual, local)
            # A mounted folder's own machine may be using the archive in it.
            if disk == "synced":
                remove_tree(usual)


def _copy(source: Path, target: Path) -> None:
    """Copy the archive's folder atomically, with the write-ahead log that has the latest data."""
    remove_tree(draft := target.with_suffix(".tmp"))
    draft.mkdir(mode=0o700)
    for file in source.glob("*"):
        if file.is_file() and not file.name.endswith("-shm"):
            with open(shutil.copy(file, draft), "rb+") as copy:
                flush(copy.fileno())
    flush_folders([draft])
    os.replace(draft, target)
    flush_folders([target.parent])


def _curator(settings: Settings) -> CuratorConfig:
    limits = {name: settings.get(f"curator.{name}", int) for name in ("minutes", "daily_tokens")}
    given = {name: value for name, value in limits.items() if value is not None}
    for name, value in given.items():
        if not 1 <= value <= 10**9:
            raise settings.error(f"needs a number from 1 to 1,000,000,000 for curator.{name}")
    return CuratorConfig(settings.get("curator.model", str) or "", **given)
