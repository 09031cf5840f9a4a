"""Mamba, and its convolution."""
