"""The ways in. Each parses, calls the backend, and prints."""
