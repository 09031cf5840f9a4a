"""Stores certificates, withdrawals and publications on this host, and keeps the local tags."""
