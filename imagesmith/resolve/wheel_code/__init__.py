"""Finds out which GPUs a wheel has code for, and which release of a package fits an image."""
