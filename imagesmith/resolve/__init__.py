"""Turns the cells of a matrix into pins: it chooses every version, and keeps the lock."""
