"""Answering a question with the few memories that matter."""
