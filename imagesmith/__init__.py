"""Build CUDA container images, and prove on a GPU that they work.

The public interface is the command line, the stored formats and `imagesmith.api`. Every other
module is internal.
"""

__version__ = "0.2.0"
__all__ = ["__version__"]
