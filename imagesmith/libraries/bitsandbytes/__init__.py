"""The facts of bitsandbytes."""
