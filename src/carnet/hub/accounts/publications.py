"""Public links to handoff packets. No packet is copied here, so a purge leaves nothing behind."""

import json
import secrets
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from carnet.hub.access import Access, VaultAccess
from carnet.hub.accounts import audit
from carnet.hub.accounts.database import Database
from carnet.hub.accounts.schema import members, publications
from carnet.text.plain import digest


@dataclass(frozen=True)
class Publication:
    vault_id: str
    file_id: str
    code: str
    version: str
    user_id: str
    published: float
    parent_id: str

    def is_of(self, packet: dict[str, Any]) -> bool:
        """Whether `packet` is the published version, and not a later push under the same id."""
        return self.version == _version(packet)


def publish(
    database: Database, access: Access, vault: VaultAccess, file_id: str, packet: dict[str, Any]
) -> Publication:
    """Create a public link to a handoff packet. Publishing it again keeps the same link."""
    access.needs_account()
    which = _of(vault, file_id)
    with database.locked(["publications"]), database.writing() as connection:
        code = earlier.code if (earlier := _first(connection, which)) else secrets.token_hex(16)
        new = Publication(
            vault.id,
            file_id,
            code,
            _version(packet),
            access.user.id,
            time.time(),
            access.credential_id,
        )
        connection.execute(delete(publications).where(which))
        connection.execute(insert(publications), vars(new))
        audit.record(connection, access, vault.id, "publish", file_id)
    return new


def withdraw(
    database: Database, access: Access, file_id: str, vault: VaultAccess | None = None
) -> None:
    """Delete a packet's public link in `vault`, and the user's own in any vault they can write."""
    writable = [other.id for other in access.vaults.values() if access.may_write(other)]
    own = (publications.c.user_id == access.user.id) & publications.c.vault_id.in_(writable)
    which = own & (publications.c.file_id == file_id)
    which = which | _of(vault, file_id) if vault else which
    with database.writing() as connection:
        gone = delete(publications).where(which).returning(publications.c.vault_id)
        for vault_id in connection.scalars(gone).all():
            audit.record(connection, access, vault_id, "unpublish", file_id)


def of_packet(database: Database, vault: VaultAccess, file_id: str) -> Publication | None:
    with database.reading() as connection:
        return _first(connection, _of(vault, file_id))


def with_code(database: Database, code: str) -> Publication | None:
    if not (code.isascii() and code.isalnum()):
        return None
    with database.reading() as connection:
        return _first(connection, publications.c.code == code)


def _first(connection: Connection, which: ColumnElement[bool]) -> Publication | None:
    """Return the first matching public link whose creator has stayed in the vault ever since."""
    is_member = (
        (members.c.user_id == publications.c.user_id)
        & (members.c.vault_id == publications.c.vault_id)
        & (members.c.joined <= publications.c.published)
    )
    found = select(publications).join(members, is_member).where(which)
    return next((Publication(**row) for row in connection.execute(found).mappings().all()), None)


def _of(vault: VaultAccess, file_id: str) -> ColumnElement[bool]:
    return (publications.c.vault_id == vault.id) & (publications.c.file_id == file_id)


def _version(packet: dict[str, Any]) -> str:
    return digest(json.dumps(packet, sort_keys=True))
