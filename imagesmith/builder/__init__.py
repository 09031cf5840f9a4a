"""Turns a locked cell into a build plan, a Dockerfile and an image."""
