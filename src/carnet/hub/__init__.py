"""Only the name by which a released hub's git hook runs its check. The hub is in `doors/`."""
