"""The facts of Transformer Engine."""
