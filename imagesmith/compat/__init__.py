"""What is true of CUDA, GPUs and releases: sourced data files and pure rules."""
