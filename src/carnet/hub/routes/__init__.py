"""The ways into a hub: git, JSON, OAuth and pages. Each parses, calls, and answers."""
