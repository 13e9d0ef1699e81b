"""Packets that anyone with the link may read."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, Double, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "publications",
        Column("vault_id", Text, sa.ForeignKey("vaults.id", ondelete="CASCADE"), primary_key=True),
        Column("file_id", Text, primary_key=True),
        Column("code", Text, nullable=False, unique=True),
        Column("version", Text, nullable=False),
        Column("user_id", Text, sa.ForeignKey("users.id", ondelete="CASCADE"), nullable=False),
        Column("published", Double, nullable=False),
    )
