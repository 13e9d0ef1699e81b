"""The operations behind the dashboard: what each page shows and changes."""
