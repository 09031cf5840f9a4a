"""Parses flags, calls the API and prints its answer. It decides nothing."""
