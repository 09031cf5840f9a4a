"""The facts of FlashAttention 4."""
