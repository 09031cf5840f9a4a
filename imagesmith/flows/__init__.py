"""Whole jobs, from what a user asks to the answer. The command line and the API share them."""
