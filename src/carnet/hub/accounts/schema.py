"""The hub's tables. A change here needs a new file in `migrations/versions`.

Times are seconds since 1970. Tokens, invitations and authorisation codes are kept only as hashes.
The sign-on provider's refresh tokens are kept whole, since the hub has to send them.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


def _of(table: str) -> ForeignKey:
    return ForeignKey(f"{table}.id", ondelete="CASCADE")


users = Table(
    "users",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("display", Text, nullable=False),
    Column("created", Double, nullable=False),
)

identities = Table(
    "identities",
    metadata,
    Column("user_id", Text, _of("users"), primary_key=True),
    Column("issuer", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("email", Text, nullable=False),
    Column("signed_on", Double, nullable=False),
    # The provider's refresh token, if it gave one, and when the hub last used it or got it.
    Column("refresh_token", Text),
    Column("checked", Double),
    Column("parent_id", Text, _of("tokens")),
    UniqueConstraint("issuer", "subject", name="one_account_each"),
)

# A team is a vault with a name. A personal vault has none, and its one member is its owner.
vaults = Table(
    "vaults",
    metadata,
    Column("id", Text, primary_key=True),
    Column("team", Text, unique=True),
    Column("created", Double, nullable=False),
)

members = Table(
    "members",
    metadata,
    Column("user_id", Text, _of("users"), primary_key=True),
    Column("vault_id", Text, _of("vaults"), primary_key=True, index=True),
    Column("role", Text, nullable=False),
    Column("joined", Double, nullable=False),
    # The role that the sign-on provider's groups give in this team, if any. `role` may be higher.
    Column("group_role", Text),
)

clients = Table(
    "clients",
    metadata,
    Column("id", Text, primary_key=True),
    Column("registration", JSON, nullable=False),
    Column("created", Double, nullable=False),
)

# A browser session has an expiry and no client. `tokens.py` explains parents and placeholders.
tokens = Table(
    "tokens",
    metadata,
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
    Column("refresh_family", Text, index=True),
    Column("stands_for", Text),
    Column("made_by", Text),
)

invitations = Table(
    "invitations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("vault_id", Text, _of("vaults"), nullable=False),
    Column("user_id", Text, _of("users"), nullable=False),
    Column("role", Text, nullable=False),
    Column("expires", Double, nullable=False),
    Column("parent_id", Text, _of("tokens")),
)

# An OAuth request that awaits consent, and then, with a user and a new hash, its code.
grants = Table(
    "grants",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("client_id", Text, _of("clients"), nullable=False),
    Column("request", JSON, nullable=False),
    Column("user_id", Text, _of("users")),
    Column("limits", JSON),
    Column("expires", Double, nullable=False),
    Column("parent_id", Text, _of("tokens")),
)

# Kept after a token or invitation is deleted, so that reloading its page cannot recreate it.
spent_secrets = Table(
    "spent_secrets",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("created", Double, nullable=False),
)

# A public link to one version of a handoff's packet. Its code is shown again, so it is not hashed.
publications = Table(
    "publications",
    metadata,
    Column("vault_id", Text, _of("vaults"), primary_key=True),
    Column("file_id", Text, primary_key=True),
    Column("code", Text, nullable=False, unique=True),
    Column("version", Text, nullable=False),
    Column("user_id", Text, _of("users"), nullable=False),
    Column("published", Double, nullable=False),
    Column("parent_id", Text, _of("tokens")),
)

events = Table(
    "events",
    metadata,
    Column("n", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    Column("vault_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("ids", JSON, nullable=False),
    Index("events_by_vault", "vault_id", "n"),
)

# One row that counts purges and removals. Every replica cleans its cache when the count changes.
erasures = Table("erasures", metadata, Column("total", BigInteger, nullable=False))
