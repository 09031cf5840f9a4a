"""The facts of FlashInfer."""
