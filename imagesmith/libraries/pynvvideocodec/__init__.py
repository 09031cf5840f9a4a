"""The facts of PyNvVideoCodec, which vLLM depends on."""
