"""einops, as a library on torch."""
