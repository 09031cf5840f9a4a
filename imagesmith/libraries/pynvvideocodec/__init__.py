"""PyNvVideoCodec, which vLLM depends on."""
