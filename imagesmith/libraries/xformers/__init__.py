"""The facts of xFormers."""
