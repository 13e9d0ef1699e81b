"""Which credential made which, which tokens may push, and following a member's groups."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, Text

from carnet.hub.access import short_name
from carnet.text.ids import new_id

revision = "5"
down_revision = "4"

_CHILDREN = ("identities", "invitations", "grants", "publications")
_LOG_SECONDS = 365 * 86400


def upgrade() -> None:
    op.add_column("tokens", Column("stands_for", Text))
    op.add_column("tokens", Column("refresh_family", Text))
    op.create_index("ix_tokens_refresh_family", "tokens", ["refresh_family"])
    op.add_column("members", Column("group_role", Text))
    op.add_column("identities", Column("refresh_token", Text))
    op.add_column("identities", Column("checked", sa.Double))
    for name in _CHILDREN:
        with op.batch_alter_table(name) as table:
            table.add_column(Column("parent_id", Text))
            table.create_foreign_key(
                f"{name}_parent", "tokens", ["parent_id"], ["id"], ondelete="CASCADE"
            )

    metadata = sa.MetaData()
    metadata.reflect(op.get_bind())
    tables = metadata.tables
    # Their cookies went to every server on the hub's host.
    tokens = tables["tokens"]
    op.execute(sa.delete(tokens).where(tokens.c.expires.is_not(None), tokens.c.client_id.is_(None)))
    done = _last_actions(tables["events"])
    for user in op.get_bind().execute(sa.select(tables["users"])).all():
        own = done.get(user.id, [])
        _decide_who_pushes(tokens, user, own)
        _give_parents(tables, user, own)
        _tie_to_groups(tables["members"], user, own)
    with op.batch_alter_table("members") as table:
        table.drop_column("by_group")


def _last_actions(events: sa.Table) -> dict[str, list[Any]]:
    """By user: when each of their tokens last did each thing in each vault."""
    keys = events.c.user_id, events.c.vault_id, events.c.actor, events.c.action
    query = sa.select(*keys, sa.func.max(events.c.at).label("at")).group_by(*keys)
    found: dict[str, list[Any]] = {}
    for row in op.get_bind().execute(query):
        found.setdefault(row.user_id, []).append(row)
    return found


def _decide_who_pushes(tokens: sa.Table, user: Any, done: list[Any]) -> None:
    """A token keeps the right to push, unless the log shows it at work and never with git."""
    for token in op.get_bind().execute(sa.select(tokens).where(tokens.c.user_id == user.id)).all():
        actor = f"{user.name}/{short_name(token.name, 'agent')}"
        actions = {row.action for row in done if row.actor == actor}
        is_agent = token.client_id or (actions and not actions & {"fetch", "push"})
        push = token.limits["account"] or not (is_agent or token.limits["read_only"])
        limits = token.limits | {"push": push}
        op.execute(sa.update(tokens).where(tokens.c.id == token.id).values(limits=limits))


def _give_parents(tables: Any, user: Any, done: list[Any]) -> None:
    """All that the user has goes under one stand-in, which ends with any of its account tokens."""
    tokens, identities = tables["tokens"], tables["identities"]

    def stand_in(kind: str, created: float, parent_id: str | None = None) -> str:
        id = new_id()
        row = {"id": id, "hash": f"none {id}", "user_id": user.id, "name": kind, "stands_for": kind}
        more = {"limits": {"account": True}, "created": created, "parent_id": parent_id}
        op.execute(sa.insert(tokens).values(row | more))
        return id

    unrecorded = stand_in("unrecorded", time.time())
    for table in (tokens, *(tables[name] for name in _CHILDREN)):
        theirs = sa.update(table).where(table.c.user_id == user.id)
        theirs = theirs.where(tokens.c.id != unrecorded) if table is tokens else theirs
        op.execute(theirs.values(parent_id=unrecorded))
    linked = identities.c.user_id == user.id
    if op.get_bind().scalar(sa.select(identities.c.user_id).where(linked)):
        # Only a log that goes back to the account's start can show that nobody linked it later.
        signed_up = user.created > time.time() - _LOG_SECONDS and not any(
            row.action == "link sign-on" for row in done
        )
        kind, parent_id = ("sign-up", None) if signed_up else ("link", unrecorded)
        parent_id = stand_in(kind, user.created, parent_id)
        op.execute(sa.update(identities).where(linked).values(parent_id=parent_id))


def _tie_to_groups(members: sa.Table, user: Any, done: list[Any]) -> None:
    """Promotion by an invitation erased a member's tie to their group, but the log has it."""
    theirs = members.c.user_id == user.id
    for member in op.get_bind().execute(sa.select(members).where(theirs)).all():
        was_by_group = any(
            row.action.endswith(" by group") and row.at >= member.joined
            for row in done
            if row.vault_id == member.vault_id
        )
        if member.by_group or was_by_group:
            # The next sign-on sets the group's real role.
            role = member.role if member.by_group else "reader"
            chosen = sa.update(members).where(theirs, members.c.vault_id == member.vault_id)
            op.execute(chosen.values(group_role=role))
