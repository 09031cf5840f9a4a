"""The facts of numba-cuda."""
