"""GPU architectures: which code runs on which. An arch is a number, such as 80."""

from functools import cache
from typing import Literal

from imagesmith.compat.tables import bundled, table
from imagesmith.model.arch import split_target


def known_archs() -> list[int]:
    """Returns every arch in the table, with those that the user added, oldest first."""
    return [int(number) for number in table("archs")]


def is_known(arch: int) -> bool:
    """Returns True if the table of archs, or the user's addition to it, lists the arch."""
    return str(arch) in table("archs")


def is_tegra(arch: int) -> bool:
    """Returns True if the arch is that of a Jetson chip."""
    return bool(table("archs").get(str(arch), {}).get("tegra"))


def generation_names() -> list[str]:
    """Returns NVIDIA's name for every generation of GPUs, in lower case, such as "ampere"."""
    return list(bundled("generations"))


def generation_of(arch: int) -> str | None:
    """Returns the name of the arch's generation, or None for an arch that the table lacks."""
    for name, row in bundled("generations").items():
        if arch in row["archs"]:
            return name
    return None


def generation_pattern(marks: Literal["kernels", "logs"]) -> str:
    """Returns a regex for the generation names that count in kernel names, or in logs.

    The regex ignores case. generations.toml says why some names are left out.
    """
    names = [name for name, row in bundled("generations").items() if marks in row["marks"]]
    return "(?i:" + "|".join(names) + ")"


@cache
def sass_runs_on(target: str, arch: int) -> bool:
    """Returns True if machine code for `target`, such as '80' or '90a', runs on `arch`."""
    built, suffix = split_target(target)
    if built == arch or {built, arch} == {101, 110}:  # Thor was renumbered
        return True
    if suffix == "a" or is_tegra(built) or is_tegra(arch):
        return False
    has_same_major = built // 10 == arch // 10
    return has_same_major and built < arch


def ptx_runs_on(target: str, arch: int) -> bool:
    """Returns True if the driver can compile PTX for `target` into code for `arch`."""
    built, suffix = split_target(target)
    if suffix:  # such PTX has instructions that only one arch, or one family, knows
        return sass_runs_on(target, arch)
    return built <= arch
