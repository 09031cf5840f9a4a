"""The facts of FlashAttention 2."""
