"""Who a user is to the sign-on provider, and which memberships its groups gave."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, Double, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "identities",
        Column("user_id", Text, sa.ForeignKey("users.id", ondelete="CASCADE"), primary_key=True),
        Column("issuer", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("email", Text, nullable=False),
        Column("signed_on", Double, nullable=False),
        sa.UniqueConstraint("issuer", "subject", name="one_account_each"),
    )
    op.add_column(
        "members", Column("by_group", sa.Boolean, nullable=False, server_default=sa.false())
    )
