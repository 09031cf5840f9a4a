"""Turns a matrix into cells, and says why the other combinations cannot work."""
