"""What a coding client runs as a session goes on."""
