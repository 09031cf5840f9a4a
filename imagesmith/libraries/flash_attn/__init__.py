"""The facts of FlashAttention."""
