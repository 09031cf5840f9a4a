"""Compares releases: what differs, which is the first bad one, and which fit a fleet."""
