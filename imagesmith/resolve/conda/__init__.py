"""Conda environments: solving and locking them, and the `pip:` part that comes after."""
