"""Pins the packages of each cell by version and hash."""
