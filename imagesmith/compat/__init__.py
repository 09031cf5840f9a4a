"""Facts about CUDA, GPUs and releases: data files with their sources, and pure rules."""
