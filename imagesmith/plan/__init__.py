"""Expands a matrix into cells. It chooses no version, and reaches no network."""
