"""The facts of Mamba and its convolution."""
