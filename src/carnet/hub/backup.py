"""Backing up a whole hub to one file, and restoring it to SQLite or PostgreSQL."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import delete, insert, select, update

from carnet.errors import CarnetError
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import metadata, tokens, vaults
from carnet.hub.hub import Hub
from carnet.hub.repository import MAIN
from carnet.hub.settings import configure, with_values

_ACCOUNTS = "hub.sqlite"
_BUNDLE = "vault.bundle"


def back_up(hub: Hub, file: Path) -> int:
    """Write a backup, which is safe while the hub runs. Return the number of vaults."""
    if file.exists():
        raise CarnetError("exists", f"{file} exists already. Give a new name.")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".carnet-") as scratch:
        (folder := Path(scratch, "hub")).mkdir()
        with _accounts_in(folder) as copy:
            ids = _copy(hub.database, copy)
        for id in ids:
            repository = hub.repository(id)
            with hub.database.locked([id]):
                shutil.copytree(repository.custodian.state, folder / "vaults" / id / "state")
                repository.git.run(
                    "bundle", "create", "-q", f"{folder}/vaults/{id}/{_BUNDLE}", MAIN
                )
        # The database's URL may hold a password, and is not where a restore should go.
        config = (hub.settings.root / "config.toml").read_bytes()
        (folder / "config.toml").write_bytes(with_values(config, database=None))
        draft = Path(scratch, "backup")
        draft.touch(mode=0o600)
        with tarfile.open(draft, "w:gz") as archive:
            for name in (_ACCOUNTS, "config.toml", "vaults"):
                archive.add(folder / name, name)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    return len(ids)


def restore(file: Path, root: Path, database: str | None) -> int:
    """Restore a backup into a folder and a database with no hub. Return the number of vaults."""
    if root.exists() and any(root.iterdir()):
        raise CarnetError("exists", f"{root} is not empty. Restore into a new --folder.")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        folder = _unpack(file, root / "restoring")
        shutil.copy(folder / "config.toml", root)
        configure(root, database=database)
        with Hub(root, new=True) as hub, _accounts_in(folder) as accounts:
            for saved in folder.glob("vaults/*"):
                repository = hub.repository(saved.name)
                repository.create_empty()
                repository.git.run("fetch", "-q", str(saved / _BUNDLE), f"{MAIN}:{MAIN}")
                shutil.copytree(saved / "state", repository.custodian.state, dirs_exist_ok=True)
            # Copy the accounts last, in one transaction: until then the database holds no hub.
            count = len(_copy(accounts, hub.database))
    except BaseException:
        for made in root.iterdir():
            shutil.rmtree(made) if made.is_dir() else made.unlink()
        raise
    shutil.rmtree(folder)
    return count


def _unpack(file: Path, folder: Path) -> Path:
    try:
        with tarfile.open(file) as archive:
            archive.getmember(_ACCOUNTS)
            archive.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise CarnetError("invalid", f"{file} is not a complete backup of a hub.") from error
    return folder


@contextmanager
def _accounts_in(folder: Path) -> Iterator[Database]:
    """Open a backup's SQLite database of accounts, and migrate it if it is from an old release."""
    with closing(Database(f"sqlite:///{folder / _ACCOUNTS}")) as database:
        database.migrate()
        yield database


def _copy(source: Database, target: Database) -> list[str]:
    """Replace the target's rows with a snapshot of the source's. Return the vaults' ids."""
    with source.snapshot() as reading, target.writing() as writing:
        for table in metadata.sorted_tables:
            writing.execute(delete(table))
            # Events are renumbered, and tokens get their parents once all tokens are inserted.
            left_out = "parent_id" if table is tokens else "n"
            columns = [column for column in table.c if column.name != left_out]
            rows = reading.execute(select(*columns).order_by(*table.primary_key))
            for batch in rows.mappings().partitions(2000):
                writing.execute(insert(table), list(map(dict, batch)))
        for id, parent_id in reading.execute(select(tokens.c.id, tokens.c.parent_id)):
            writing.execute(update(tokens).where(tokens.c.id == id).values(parent_id=parent_id))
        return list(reading.scalars(select(vaults.c.id)))
