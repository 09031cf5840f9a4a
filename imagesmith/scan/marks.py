"""Finds the parts of a name that only say what a file or a symbol was built for. Pure."""

import re

from imagesmith.compat.archs import generation_names

CUDA_MARK = r"(?<![a-z])cu(?:da)?[-_]?(\d\d)[._]?(\d)?(?!\d)"  # as in cu13 or cuda12.8
TORCH_MARK = r"(?<![a-z])(?:torch|pt)[-_]?(\d)[._]?(\d+)"  # as in torch211 or torch2.9
ARCH_MARK = r"(?<![a-z])sm[-_]?(\d\.?\d+)[aft]?"  # as in sm90a
GENERATION_MARK = rf"(?<![a-z])({'|'.join(generation_names())})(?![a-z])"
_PYTHON_MARK = r"(?<![a-z])(?:cpython|cp)[-_]?\d\.?\d+t?"
_CPU_MARK = r"x86[-_]64|amd64|aarch64|arm64|sbsa"

_ANY_MARK = re.compile(
    "|".join([CUDA_MARK, TORCH_MARK, ARCH_MARK, GENERATION_MARK, _PYTHON_MARK, _CPU_MARK])
)


def unmarked(name: str) -> str:
    """Returns a name in lower case, without any CUDA, torch, arch, Python or CPU in it.

    'ops_sm80.so' and 'ops_hopper.so' both give 'ops_.so'.
    """
    return _ANY_MARK.sub("", name.lower())
