"""The agents that Carnet serves: their settings and their hooks."""
