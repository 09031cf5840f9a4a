"""Pushes certified images with signed certificates, verifies them, and takes them back."""
