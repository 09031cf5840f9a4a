"""Which entry of NVIDIA_DRIVER_CAPABILITIES gives a container each library of the driver."""

from collections.abc import Iterable

from imagesmith.compat.tables import bundled

VARIABLE = "NVIDIA_DRIVER_CAPABILITIES"
USUAL = ("compute", "utility")  # what a container gets if it asks for nothing
# The libraries beyond those that a program may open by name. It reaches the rest through a loader.
OPTIONAL_PART = r"libnv(?:cuvid|optix|idia-(?:encode|opticalflow|fbc|ngx))\.so"


def capability_of(file_name: str) -> str | None:
    """Returns the capability for a library of the driver: "video" for libnvcuvid.so.1.

    Returns None for any other library.
    """
    return _capability_that_lists(file_name, "libraries")


def capability_behind(file_name: str) -> str | None:
    """Returns the capability that a loader such as libEGL.so.1 needs to reach the GPU, or None."""
    return _capability_that_lists(file_name, "loaders")


def _capability_that_lists(file_name: str, key: str) -> str | None:
    """Returns the capability whose list under `key` has the library, ignoring case."""
    name = file_name.lower().partition(".so")[0]
    for capability, row in bundled("capabilities").items():
        if name in map(str.lower, row.get(key, ())):
            return capability
    return None


def with_usual(capabilities: Iterable[str]) -> str:
    """Returns the variable's value for the usual capabilities, followed by these."""
    return ",".join([*USUAL, *sorted(set(capabilities) - set(USUAL))])
