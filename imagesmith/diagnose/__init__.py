"""Finds out what is wrong: `explain` reads a log, and `doctor` checks this host."""
