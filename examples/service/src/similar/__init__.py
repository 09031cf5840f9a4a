"""A small GPU service."""
