"""GPU architectures: their names, and which code runs on which. An arch is a number, such as 80."""

import re
from functools import cache

from imagesmith.compat.tables import bundled, table
from imagesmith.model.arch import dotted, split_target


def parse_arch(text: str) -> int:
    """Reads 80, 8.0, sm_80 or A100. An arch newer than all that we know is accepted."""
    words = text.strip().lower()
    if "@" in words:
        raise ValueError(f"'{text}' names a driver, which has no meaning here; give the GPU alone")
    if found := re.fullmatch(r"(?:sm|compute)?[-_ ]?(\d{1,2})\.?(\d)[af]?", words, re.ASCII):
        arch = int(found[1] + found[2])
        if is_known(arch) or arch > max(map(int, bundled("archs"))):
            return arch
        raise ValueError(f"no GPU has compute capability {dotted(arch)}")
    rows, words = table("archs").items(), _spaced(words)
    ours = [(pattern, arch) for arch, row in rows for pattern in row["gpus"]]
    added = [(_spaced(name), arch) for arch, row in rows for name in row.get("added_gpus", ())]
    for pattern, number in [*ours, *added]:
        if re.search(rf"\b{pattern}\b", words):
            return int(number)
    raise ValueError(f"'{text}' is neither a compute capability nor a GPU that imagesmith knows")


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[gr]tx)(?=[\da])|[-_\s]+|(?<=\d)(?=ti\b)", " ", name.lower())


def known_archs() -> list[int]:
    return [int(number) for number in table("archs")]


def is_known(arch: int) -> bool:
    return str(arch) in table("archs")


def is_tegra(arch: int) -> bool:
    return bool(table("archs").get(str(arch), {}).get("tegra"))


@cache
def sass_runs_on(target: str, arch: int) -> bool:
    """Whether machine code for `target`, such as '80' or '90a', runs on `arch`."""
    built, suffix = split_target(target)
    if built == arch or {built, arch} == {101, 110}:  # Thor was renumbered
        return True
    if suffix == "a" or is_tegra(built) or is_tegra(arch):
        return False
    return built // 10 == arch // 10 and built < arch


def ptx_runs_on(target: str, arch: int) -> bool:
    """Whether the driver can compile PTX for `target` into code for `arch`."""
    built, suffix = split_target(target)
    return sass_runs_on(target, arch) if suffix else built <= arch
