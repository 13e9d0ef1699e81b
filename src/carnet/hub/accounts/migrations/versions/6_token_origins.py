"""What made each token. That stays unknown for the tokens that exist already."""

from alembic import op
from sqlalchemy import Column, Text

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("tokens", Column("made_by", Text))
