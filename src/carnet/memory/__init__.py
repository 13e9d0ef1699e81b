"""Storing, finding, changing and reviewing memories."""
