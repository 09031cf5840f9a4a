"""Finds the variables from which a package's build takes its GPU archs. No code is run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_LABEL = "imagesmith.arch-variables"
# A variable as Python or CMake reads it.
_READ = re.compile(rb"""(?:environ\.get\(|environ\[|getenv\()\s*["'](\w+)["']|\$ENV\{(\w+)\}""")
_ABOUT_ARCHS = re.compile(r"(^|_)(ARCH(S|ES)?|ARCHITECTURES?|SMS?|CAPABILIT(Y|IES)|GENCODE)(_|$)")
_FOR_OTHER_HARDWARE = re.compile(r"(^|_)(ROCM|HIP|AMD|AMDGPU|GFX|SYCL|XPU|CPU|HOST|OSX)(_|$)")
_SET_BY_THE_BUILD = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS")


def arch_variables(build_files: Iterable[bytes]) -> tuple[str, ...]:
    """Names the variables about GPU archs that the files read, and that a build does not set."""
    names = []
    for text in build_files:
        for in_python, in_cmake in _READ.findall(text):
            name = (in_python or in_cmake).decode()
            is_for_cuda = _ABOUT_ARCHS.search(name) and not _FOR_OTHER_HARDWARE.search(name)
            if is_for_cuda and name not in _SET_BY_THE_BUILD:
                names.append(name)
    return tuple(dict.fromkeys(names))


def arch_variables_of_folder(folder: Path) -> tuple[str, ...]:
    """Names the variables about GPU archs that the setup.py or CMakeLists.txt in a folder reads."""
    paths = [folder / "setup.py", folder / "CMakeLists.txt"]
    return arch_variables(path.read_bytes() for path in paths if path.is_file())


def arch_variables_label(variables: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Returns an image's label with each compiled package's variables. Empty for no packages."""
    pairs = [f"{package}={','.join(names)}" for package, names in variables.items()]
    return {_LABEL: " ".join(pairs)} if pairs else {}


def read_arch_variables_label(labels: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns the variables from which each compiled package takes its archs, by package."""
    variables = {}
    for pair in labels.get(_LABEL, "").split():
        package, _, names = pair.partition("=")
        variables[package] = re.findall(r"\w+", names)
    return variables
