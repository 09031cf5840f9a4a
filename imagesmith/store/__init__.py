"""Stored certificates, withdrawals and publications, and the local tags that go with them."""
