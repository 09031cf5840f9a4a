"""The facts of torchao."""
