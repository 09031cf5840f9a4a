"""Rules that hold a CUDA toolkit against an arch, a driver, a host compiler and cuDNN.

Each returns the objection, or None. What the tables lack draws no objection.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from imagesmith.compat.tables import bundled, runtime_ptx, table
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major, numbers

JIT_SWITCH_SINCE = "11.2"  # the first driver that reports a refusal to compile PTX


def known_toolkits() -> list[str]:
    """Oldest first."""
    return list(table("toolkits")["toolkits"])


def is_past_bundled(cuda: str) -> bool:
    """Whether it is newer than the toolkits that the bundled releases were held against."""
    return numbers(cuda) > numbers(next(reversed(bundled("toolkits")["toolkits"])))


def toolkits_with(asked: str | None) -> list[str]:
    """The known ones, and a new one that is asked for. Oldest first."""
    new = [asked] if asked and is_past_bundled(asked) else []
    return sorted({*known_toolkits(), *new}, key=numbers)


def paired_driver(cuda: str) -> str | None:
    """The oldest driver that can compile this toolkit's PTX."""
    row = table("toolkits")["toolkits"].get(cuda)
    return str(row["driver"]) if row else None


def predates_ptx(driver: str | None, cuda: str | None) -> bool:
    """Whether the driver is known to be too old to compile this toolkit's PTX."""
    paired = paired_driver(cuda or "")
    return bool(paired and driver and not at_least(driver, paired))


def first_driver(arch: int) -> str | None:
    """The driver that came with the first toolkit for this arch."""
    row = table("toolkits")["toolkits"].get(table("archs").get(str(arch), {}).get("first"))
    return str(row["driver"]) if row and not row.get("unconfirmed") else None


def archs_held_to(oldest: str | None, archs: Sequence[int]) -> Sequence[int]:
    """Of the archs that share an image, those that can have its oldest driver.

    The others have a later one, which runs all that this one does.
    """
    return [arch for arch in archs if not driver_predates(arch, oldest)] or archs


def driver_floor(cuda: str, arch: int) -> str | None:
    """The oldest driver that runs this toolkit's machine code, and knows this GPU."""
    facts = table("toolkits")
    floor = facts["minor_compatibility"].get(str(major(cuda))) or paired_driver(cuda)
    if floor is None:
        return None
    return str(max(floor, first_driver(arch) or floor, key=numbers))


def required_cuda(env: Mapping[str, str]) -> str | None:
    """The CUDA that a driver must have for NVIDIA's toolkit or Enroot to start the image.

    The variable also admits some older drivers, but on data-centre cards alone.
    """
    if env.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true", "y", "yes"):
        return None
    found = re.search(r"\bcuda>=(\d{1,2}\.\d)", env.get("NVIDIA_REQUIRE_CUDA", ""))
    return found[1] if found else None


def required_floor(env: Mapping[str, str]) -> DriverFloor | None:
    cuda = required_cuda(env)
    driver = cuda and paired_driver(cuda)
    if not driver:
        return None
    why = f"NVIDIA_REQUIRE_CUDA asks for CUDA {cuda}, which the container toolkit enforces"
    return DriverFloor(driver=driver, why=why)


def is_all_ptx(framework: str) -> bool:
    """Whether the framework hands the driver nothing but PTX, by design."""
    return framework in runtime_ptx()


def driver_floor_of(frameworks: Iterable[str], cuda: str, arch: int) -> str | None:
    """As `driver_floor`, and new enough for the toolkit's PTX if a framework lives on that.

    Certificates state it and `pick` trusts it, so a user's facts can raise it, but not supply it.
    """
    floor, ours = driver_floor(cuda, arch), bundled("toolkits")
    is_ours = cuda in ours["toolkits"]
    if not any(map(is_all_ptx, frameworks)):
        return floor if is_ours or str(major(cuda)) in ours["minor_compatibility"] else None
    paired = paired_driver(cuda) if is_ours else None
    return max(paired, floor or paired, key=numbers) if paired else None


def against_arch(cuda: str, arch: int) -> Finding | None:
    row = table("archs").get(str(arch))
    if row and numbers(cuda) < numbers(row["first"]):
        return Finding(
            "toolkit-too-old",
            f"CUDA {cuda} predates sm_{arch}, which came with CUDA {row['first']}.",
            f"Use CUDA {row['first']} or later.",
        )
    if row and "last" in row and major(cuda) > major(row["last"]):
        return Finding(
            "arch-dropped",
            f"CUDA {cuda} no longer supports sm_{arch}.",
            f"Use CUDA {row['last']} or earlier.",
        )
    return None


def driver_predates(arch: int, driver: str | None) -> Finding | None:
    first = first_driver(arch)
    if not (first and driver) or at_least(driver, first):
        return None
    message = f"Driver {driver} predates sm_{arch}, which came with driver {first}."
    return Finding("driver-too-old", message, f"Use driver {first} or later.")


def against_driver(cuda: str, arch: int, driver: str) -> Finding | None:
    floor = driver_floor(cuda, arch)
    if floor is None or at_least(driver, floor):
        return None
    return driver_predates(arch, driver) or Finding(
        "driver-too-old",
        f"CUDA {cuda} on sm_{arch} needs driver {floor} or later, not {driver}.",
        f"Upgrade the driver to {floor} or later, or use an older CUDA.",
    )


def newest_gcc(cuda: str) -> int | None:
    row = table("toolkits")["toolkits"].get(cuda)
    return int(row["gcc"]) if row else None


def against_compiler(cuda: str, gcc: int) -> Finding | None:
    newest = newest_gcc(cuda)
    if newest is None or gcc <= newest:
        return None
    return Finding(
        "host-compiler",
        f"nvcc {cuda} accepts GCC up to {newest}, and the image has GCC {gcc}.",
        f"To compile CUDA sources in the image, choose a base with GCC {newest} or older.",
    )


def against_cudnn(cuda: str, cudnn: str, arch: int) -> Finding | None:
    """`cudnn` may be a major version alone; then it is enough that one of its releases fits."""
    rows = table("cudnn")
    covering = [start for start in rows if at_least(cudnn, start) and major(start) == major(cudnn)]
    releases = [rows[start] for start in (covering[-1:] if "." in cudnn else covering)]
    fitting = [row for row in releases if major(cuda) in row["cuda"]]
    if releases and not fitting:
        return Finding(
            "library-mismatch",
            f"cuDNN {cudnn} is not built for CUDA {cuda}.",
            "Set cudnn to auto.",
        )
    if fitting and all(arch < row.get("oldest_arch", 0) for row in fitting):
        return Finding(
            "arch-dropped",
            f"cuDNN {cudnn} no longer supports sm_{arch}.",
            "Use a build with an older cuDNN.",
        )
    if fitting and all(arch > row.get("newest_arch", arch) for row in fitting):
        return Finding(
            "arch-not-built",
            f"cuDNN {cudnn} predates sm_{arch}.",
            "Use a build with a newer cuDNN.",
        )
    return None


def toolkit_of_ptx(isa: str) -> str | None:
    """The first toolkit that writes this PTX ISA or a later one."""
    rows = bundled("toolkits")["toolkits"].items()
    return next((cuda for cuda, row in rows if numbers(row["ptx"]) >= numbers(isa)), None)


@cache
def compiles_ptx(driver: str, isa: str) -> bool:
    """Whether the driver knows this PTX ISA: that of a toolkit no newer than the driver itself."""
    rows = bundled("toolkits")["toolkits"].values()  # a user's row could hide a scan's finding
    first = next((row for row in rows if numbers(row["ptx"]) >= numbers(isa)), None)
    if first is None:  # newer than the facts, so only a driver that is newer too may know it
        return major(driver) > max(major(row["driver"]) for row in rows)
    return at_least(driver, first["driver"])
