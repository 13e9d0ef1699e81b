"""Gathering what each page of the dashboard shows."""
