"""The order of steps behind each command."""
