"""Finds this host's GPUs, locks one, and passes it through to a container."""
