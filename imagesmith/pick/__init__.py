"""Chooses a certified image for a host, or suggests how to build one."""
