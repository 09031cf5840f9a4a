"""The CUDA wheels of the frameworks that compile with XLA: JAX and TensorFlow."""

from imagesmith.frameworks.recipe import Build, toolkit_wheels
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers

# cuDNN 9.11 dropped the GPUs before sm_75. Cells that differ only in the arch share their wheels,
# so the toolkits up to this one keep an earlier cuDNN, as PyTorch's builds do.
LAST_FOR_OLD_GPUS = "12.6"


def cudnn_for(cuda: str) -> str:
    """Returns the cuDNN that goes with a toolkit, for a framework that takes any cuDNN 9."""
    if numbers(cuda) <= numbers(LAST_FOR_OLD_GPUS):
        return "9.10"
    return "9"


def cudnn_limit(cuda: str) -> list[str]:
    """Returns the requirement that keeps cuDNN at 9.10, for the toolkits that need one."""
    if cudnn_for(cuda) == "9":
        return []
    return ["nvidia-cudnn-cu12<9.11"]


def cudnn_too_new(build: Build, arch: int) -> Finding | None:
    """Returns a finding if the build gets the newest cuDNN, and that has dropped the arch."""
    if build.cudnn != "9" or arch >= 75:
        return None
    return Finding(
        "arch-dropped",
        f"{build} gets the newest cuDNN, which no longer supports sm_{arch}.",
        f"Use CUDA {LAST_FOR_OLD_GPUS}, which is paired with cuDNN 9.10.",
    )


def xla_wheels(cuda: str, *more: str) -> list[str]:
    """Lists requirements for the parts of one toolkit that XLA uses, and for `more` parts."""
    parts = ["cublas", "cudart", "cufft", "cupti", "cusolver", "cusparse", "nvcc", "nvrtc", *more]
    if major(cuda) >= 13:
        parts += ["crt", "nvvm"]
    suffix = "-cu12" if major(cuda) == 12 else ""
    return [
        toolkit_wheels(cuda, ",".join(sorted(parts))),
        f"nvidia-nvjitlink{suffix}=={cuda}.*",  # `cuda-toolkit` would let this one be newer
        *cudnn_limit(cuda),
    ]
