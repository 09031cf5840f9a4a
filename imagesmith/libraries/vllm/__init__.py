"""The facts of vLLM."""
