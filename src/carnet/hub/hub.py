"""The state that all of a hub's server processes share: settings, database and vaults."""

import shutil
from pathlib import Path
from typing import Self

from sqlalchemy import Connection, select, update

from carnet.errors import CarnetError
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import erasures, users
from carnet.hub.repository import Repository
from carnet.hub.settings import HubSettings


class Hub:
    def __init__(self, root: Path, *, new: bool = False) -> None:
        """Open the hub in `root`. With `new`, the folder and database must not hold a hub yet."""
        self.settings = HubSettings.read(root)
        self.vaults = self.settings.root / "vaults"
        missing = CarnetError(
            "no_hub", f"There is no hub in {root}. Run `carnet hub init`, or give its --folder."
        )
        if not new and not self.vaults.is_dir():
            raise missing
        self.database = Database(self.settings.database)
        try:
            self.database.migrate()
            with self.database.reading() as connection:
                has_users = connection.scalar(select(users.c.id).limit(1))
            if new and (has_users or any(self.vaults.glob("*"))):
                raise CarnetError(
                    "exists",
                    f"{root} or its database holds a hub already. For a lost token, run "
                    "`carnet hub token USER`.",
                )
            if not new and not has_users:
                raise missing
        except BaseException:
            self.database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def repository(self, vault_id: str) -> Repository:
        return Repository(self.vaults / vault_id)

    def remove_vault(self, vault_id: str) -> None:
        """Delete a vault's files. Call it after the vault is deleted from the database."""
        with self.database.locked([vault_id]):
            shutil.rmtree(self.vaults / vault_id, ignore_errors=True)

    def finish_purges(self, vault_id: str) -> None:
        """Erase purged memories from a vault's repository. Call it with the vault's lock held."""

        def announce() -> None:
            with self.database.writing() as connection:
                note_erasure(connection)

        self.repository(vault_id).finish_purges(announce)

    def erasures(self) -> int:
        with self.database.reading() as connection:
            return int(connection.scalar(select(erasures.c.total)) or 0)


def note_erasure(connection: Connection) -> None:
    connection.execute(update(erasures).values(total=erasures.c.total + 1))
