"""Calling HTTP APIs with a secret that the caller never sees. Nothing else can read one."""
