"""Finds the cause of an error in a log. Only `log_file` reads files; the rest is pure."""
