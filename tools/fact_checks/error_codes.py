"""Checks that errors.toml has every error code in the headers of NVIDIA's newest wheels."""

import re
from collections.abc import Iterator
from functools import partial

from imagesmith.diagnose.explain.error_codes import error_codes
from tools.fact_checks.nvidia import majors_with_wheels
from tools.fact_checks.outcomes import Outcome, compare
from tools.fact_checks.published import Index, UncheckedError, final

# For each library: its wheel, and each header with the name that stands for success there.
HEADERS = {
    "cuda": ("nvidia-cuda-runtime", {"driver_types.h": "cudaSuccess", "cuda.h": "CUDA_SUCCESS"}),
    "cublas": ("nvidia-cublas", {"cublas_api.h": "CUBLAS_STATUS_SUCCESS"}),
    "cudnn": ("nvidia-cudnn-cu{cuda}", {"cudnn_graph.h": "CUDNN_STATUS_SUCCESS"}),
    "nccl": ("nvidia-nccl-cu{cuda}", {"nccl.h": "ncclSuccess"}),
    "cufft": ("nvidia-cufft", {"cufft.h": "CUFFT_SUCCESS"}),
    "cusolver": ("nvidia-cusolver", {"cusolver_common.h": "CUSOLVER_STATUS_SUCCESS"}),
    "cusparse": ("nvidia-cusparse", {"cusparse.h": "CUSPARSE_STATUS_SUCCESS"}),
    "curand": ("nvidia-curand", {"curand.h": "CURAND_STATUS_SUCCESS"}),
}
_NOT_AN_ERROR = "ncclNumResults"


def check_errors(index: Index, library: str) -> Iterator[Outcome]:
    """Checks each of a library's headers for errors that the list lacks, or numbers otherwise."""
    for header in HEADERS[library][1]:
        fact = f"errors of {header} that are not listed"
        yield compare(fact, [], partial(_unlisted_errors, index, library, header))


def _unlisted_errors(index: Index, library: str, header: str) -> list[str]:
    """Lists the errors in a header of the library's newest wheel that the list does not match."""
    project, success_names = HEADERS[library]
    wheels = final(index.files(project.format(cuda=majors_with_wheels()[-1])))
    if not wheels:
        raise UncheckedError(f"{library} has no wheel")
    listed: dict[str, int | None] = {}
    for code in error_codes():
        listed |= dict.fromkeys(code.names, code.number)

    unlisted = []
    text = index.member(wheels[-1], f"/{header}")
    for name, value in errors_in(text, success_names[header]).items():
        if name not in listed or (listed[name] and listed[name] != int(value, 0)):
            unlisted.append(name)
    return unlisted


def errors_in(header: str, success: str) -> dict[str, str]:
    """Returns the names and values in the header's enum that starts with `success`."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    enum = re.search(rf"\b{success}\s*=[^,]*,([^}}]*)", code)
    if not enum:
        raise UncheckedError(f"the header has no {success}")
    errors = {}
    for entry in enum[1].split(","):
        declaration, _, value = entry.partition("=")
        if declaration.split() and declaration.split()[0] != _NOT_AN_ERROR:
            errors[declaration.split()[0]] = value.strip()
    return errors
