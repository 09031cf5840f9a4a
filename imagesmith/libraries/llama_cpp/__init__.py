"""The facts of llama-cpp-python."""
