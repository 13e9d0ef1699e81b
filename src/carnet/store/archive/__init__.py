"""The archive of conversations: one SQLite file under `state/`, which never leaves this machine."""
