"""Declares each group of options once, for both the command line and the API.

A group is a TypedDict. Each key is a keyword of the API and a flag of the command line. The key's
annotation has the type that a program may pass, and an `Option` with the help and the conversion.
Beside each group is the dataclass in which the workflows get the converted values.
"""
