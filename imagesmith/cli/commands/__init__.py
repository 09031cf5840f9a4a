"""One module for each command, with its SUMMARY, EXAMPLE, `add_flags` and `run`."""
