"""The facts of Triton."""
