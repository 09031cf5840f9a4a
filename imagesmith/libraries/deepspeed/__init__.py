"""The facts of DeepSpeed."""
