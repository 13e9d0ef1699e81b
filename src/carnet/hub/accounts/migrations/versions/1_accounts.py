"""The first tables. Hubs have run this, so it never changes."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import JSON, Column, Double, Text

revision = "1"
down_revision = None


def _of(table: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.id", ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "users",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("display", Text, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "vaults",
        Column("id", Text, primary_key=True),
        Column("team", Text, unique=True),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "members",
        Column("user_id", Text, _of("users"), primary_key=True),
        Column("vault_id", Text, _of("vaults"), primary_key=True, index=True),
        Column("role", Text, nullable=False),
        Column("joined", Double, nullable=False),
    )
    op.create_table(
        "clients",
        Column("id", Text, primary_key=True),
        Column("registration", JSON, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("id", Text, primary_key=True),
        Column("hash", Text, nullable=False, unique=True),
        Column("user_id", Text, _of("users"), nullable=False, index=True),
        Column("name", Text, nullable=False),
        Column("limits", JSON, nullable=False),
        Column("created", Double, nullable=False),
        Column("used", Double),
        Column("expires", Double),
        Column("parent_id", Text, _of("tokens")),
        Column("client_id", Text, _of("clients")),
        Column("refresh_hash", Text, unique=True),
    )
    op.create_table(
        "invitations",
        Column("id", Text, primary_key=True),
        Column("hash", Text, nullable=False, unique=True),
        Column("vault_id", Text, _of("vaults"), nullable=False),
        Column("user_id", Text, _of("users"), nullable=False),
        Column("role", Text, nullable=False),
        Column("expires", Double, nullable=False),
    )
    op.create_table(
        "grants",
        Column("hash", Text, primary_key=True),
        Column("client_id", Text, _of("clients"), nullable=False),
        Column("request", JSON, nullable=False),
        Column("user_id", Text, _of("users")),
        Column("limits", JSON),
        Column("expires", Double, nullable=False),
    )
    op.create_table(
        "events",
        Column("n", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("vault_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("actor", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("ids", JSON, nullable=False),
        sa.Index("events_by_vault", "vault_id", "n"),
    )
    erasures = op.create_table("erasures", Column("total", sa.BigInteger, nullable=False))
    op.bulk_insert(erasures, [{"total": 0}])
