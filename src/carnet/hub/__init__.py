"""The hub: a shared server with the operations and dashboard of `carnet serve`, plus accounts."""
