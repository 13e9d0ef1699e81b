"""What forms have made, so that none makes it twice."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "spent_secrets",
        Column("hash", Text, primary_key=True),
        Column("created", Double, nullable=False),
    )
