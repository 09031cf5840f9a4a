"""The matrix's `models`: which files each has, their hashes, and fetching them."""
