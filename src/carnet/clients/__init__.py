"""The coding clients that Carnet serves: their settings, hooks and transcripts."""
