"""The hub: the same core and web application as `carnet serve`, with accounts."""
