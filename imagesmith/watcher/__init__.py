"""The native programs that watch a workload, and how a host gets them."""
