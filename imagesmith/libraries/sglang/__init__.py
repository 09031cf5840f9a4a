"""The facts of SGLang."""
