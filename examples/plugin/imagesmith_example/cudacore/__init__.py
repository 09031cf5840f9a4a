"""NVIDIA's cuda.core, as a framework."""
