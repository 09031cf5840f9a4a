"""Reads the user's files and flags: the matrix, what it points to, and the targets."""
