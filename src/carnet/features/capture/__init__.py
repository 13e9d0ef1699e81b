"""Proposing memories from what the user said in past conversations."""
