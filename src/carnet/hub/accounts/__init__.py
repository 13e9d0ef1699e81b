"""The hub's users, teams, credentials and audit log, as stored in its database."""
