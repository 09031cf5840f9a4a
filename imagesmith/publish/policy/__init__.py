"""Kyverno policies that admit a GPU pod only if its images are certified for its nodes."""
