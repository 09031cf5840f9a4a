"""Rules that hold a CUDA toolkit against an arch, a driver, a host compiler and cuDNN.

Each `against_*` function returns a finding, or None if the two fit. A version that the tables do
not list gives no finding.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from imagesmith.compat.tables import bundled, runtime_ptx, table
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major, numbers

JIT_SWITCH_SINCE = "11.2"  # the first driver that reports a refusal to compile PTX
OLDEST_TOOLKIT_WHEELS = (11, 8)  # the first toolkit that the package `cuda-toolkit` has


def known_toolkits() -> list[str]:
    """Lists the CUDA toolkits in the tables, with the user's own, oldest first."""
    return list(table("toolkits")["toolkits"])


def is_past_bundled(cuda: str) -> bool:
    """Returns True if this toolkit is newer than every toolkit in the bundled table."""
    newest = list(bundled("toolkits")["toolkits"])[-1]
    return numbers(cuda) > numbers(newest)


def is_new_major(cuda: str) -> bool:
    """Returns True if this toolkit's major version is newer than any in the tables."""
    return major(cuda) > major(known_toolkits()[-1])


def confirmed_toolkits() -> list[str]:
    """Lists the known toolkits whose driver a source confirms, oldest first."""
    rows = table("toolkits")["toolkits"]
    return [cuda for cuda, row in rows.items() if not row.get("unconfirmed")]


def toolkits_with(requested: str | None) -> list[str]:
    """Lists the known toolkits, and the requested toolkit if it is a newer one, oldest first."""
    toolkits = set(known_toolkits())
    if requested and is_past_bundled(requested):
        toolkits.add(requested)
    return sorted(toolkits, key=numbers)


def paired_driver(cuda: str) -> str | None:
    """Returns the oldest driver that can compile this toolkit's PTX."""
    row = table("toolkits")["toolkits"].get(cuda)
    return str(row["driver"]) if row else None


def predates_ptx(driver: str | None, cuda: str | None) -> bool:
    """Returns True if the driver is known to be too old to compile this toolkit's PTX."""
    paired = paired_driver(cuda or "")
    return bool(paired and driver and not at_least(driver, paired))


def first_driver(arch: int) -> str | None:
    """Returns the driver that came with the first toolkit for this arch, if that is confirmed."""
    first_toolkit = table("archs").get(str(arch), {}).get("first")
    row = table("toolkits")["toolkits"].get(first_toolkit)
    if row is None or row.get("unconfirmed"):
        return None
    return str(row["driver"])


def archs_held_to(oldest: str | None, archs: Sequence[int]) -> Sequence[int]:
    """Lists the archs of a shared image that can run under the `oldest` driver.

    The other archs must have a later driver, which runs everything that the oldest driver runs.
    """
    return [arch for arch in archs if not driver_predates(arch, oldest)] or archs


def driver_floor(cuda: str, arch: int) -> str | None:
    """Returns the oldest driver that runs this toolkit's machine code, and knows this GPU."""
    facts = table("toolkits")
    floor = facts["minor_compatibility"].get(str(major(cuda))) or paired_driver(cuda)
    if floor is None:
        return None
    return str(max(floor, first_driver(arch) or floor, key=numbers))


def required_cuda(env: Mapping[str, str]) -> str | None:
    """Returns the CUDA that a driver must have for NVIDIA's toolkit or Enroot to start an image.

    That is read from NVIDIA_REQUIRE_CUDA. The variable also admits some older drivers, but only on
    data-centre cards.
    """
    if env.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true", "y", "yes"):
        return None
    match = re.search(r"\bcuda>=(\d{1,2}\.\d)", env.get("NVIDIA_REQUIRE_CUDA", ""))
    return match[1] if match else None


def required_floor(env: Mapping[str, str]) -> DriverFloor | None:
    """Returns the oldest driver that an image's NVIDIA_REQUIRE_CUDA admits, with the reason."""
    cuda = required_cuda(env)
    driver = cuda and paired_driver(cuda)
    if not driver:
        return None
    why = f"NVIDIA_REQUIRE_CUDA asks for CUDA {cuda}, which the container toolkit enforces"
    return DriverFloor(driver=driver, why=why)


def is_all_ptx(framework: str) -> bool:
    """Returns True if the framework hands the driver nothing but PTX, by design."""
    return framework in runtime_ptx()


def driver_floor_of(frameworks: Iterable[str], cuda: str, arch: int) -> str | None:
    """Returns the oldest driver for an image with these frameworks, or None if that is unknown.

    A framework that makes only PTX needs a driver that can compile the toolkit's PTX.
    Certificates state this floor and `pick` trusts it, so a user's facts can raise the floor, but
    cannot supply one.
    """
    floor = driver_floor(cuda, arch)
    bundled_facts = bundled("toolkits")
    is_bundled = cuda in bundled_facts["toolkits"]
    if any(map(is_all_ptx, frameworks)):
        paired = paired_driver(cuda)
        if not (is_bundled and paired):
            return None
        return max(paired, floor or paired, key=numbers)
    if is_bundled or str(major(cuda)) in bundled_facts["minor_compatibility"]:
        return floor
    return None


def against_arch(cuda: str, arch: int) -> Finding | None:
    """Returns a finding if the toolkit predates the arch, or has dropped it."""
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
    """Returns a finding if the driver is older than the first driver for this arch."""
    first = first_driver(arch)
    if not (first and driver) or at_least(driver, first):
        return None
    message = f"Driver {driver} predates sm_{arch}, which came with driver {first}."
    return Finding("driver-too-old", message, f"Use driver {first} or later.")


def against_driver(cuda: str, arch: int, driver: str) -> Finding | None:
    """Returns a finding if the driver is too old for the toolkit or for the arch."""
    floor = driver_floor(cuda, arch)
    if floor is None or at_least(driver, floor):
        return None
    return driver_predates(arch, driver) or Finding(
        "driver-too-old",
        f"CUDA {cuda} on sm_{arch} needs driver {floor} or later, not {driver}.",
        f"Upgrade the driver to {floor} or later, or use an older CUDA.",
    )


def against_new_major(cuda: str, driver: str) -> Finding | None:
    """Returns a finding if the driver is too old for a major CUDA version that the tables lack.

    The floor of such a version is unknown. But a driver runs no major version that came after the
    driver, so the drivers of the toolkits that we know are all too old.
    """
    if not is_new_major(cuda) or str(major(cuda)) in table("toolkits")["minor_compatibility"]:
        return None
    last_toolkit = confirmed_toolkits()[-1]
    last_branch = major(table("toolkits")["toolkits"][last_toolkit]["driver"])
    if major(driver) > last_branch:
        return None
    return Finding(
        "driver-too-old",
        f"CUDA {cuda} needs a driver later than {last_branch}, which came with CUDA "
        f"{last_toolkit}, not {driver}.",
        "Upgrade the driver, or use an older CUDA.",
    )


def newest_gcc(cuda: str) -> int | None:
    """Returns the newest major version of GCC that this toolkit's nvcc accepts."""
    row = table("toolkits")["toolkits"].get(cuda)
    return int(row["gcc"]) if row else None


def against_compiler(cuda: str, gcc: int) -> Finding | None:
    """Returns a finding if the toolkit's nvcc refuses this GCC as too new."""
    newest = newest_gcc(cuda)
    if newest is None or gcc <= newest:
        return None
    return Finding(
        "host-compiler",
        f"nvcc {cuda} accepts GCC up to {newest}, and the image has GCC {gcc}.",
        f"To compile CUDA sources in the image, choose a base with GCC {newest} or older.",
    )


def against_cudnn(cuda: str, cudnn: str, arch: int) -> Finding | None:
    """Returns a finding if this cuDNN is not built for the toolkit, or not for the arch.

    `cudnn` may be a major version alone. Then it is enough that one of its releases fits.
    """
    rows = _cudnn_rows(cudnn)
    fitting = [row for row in rows if major(cuda) in row["cuda"]]
    if rows and not fitting and not _may_gain_cuda(cudnn, cuda):
        return Finding(
            "library-mismatch",
            f"cuDNN {cudnn} is not built for CUDA {cuda}.",
            f"Use a cuDNN that is built for CUDA {major(cuda)}, or another CUDA.",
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


def _cudnn_rows(cudnn: str) -> list[Mapping[str, Any]]:
    """Lists the row for a cuDNN release, or all rows if `cudnn` is only a major version."""
    rows = []
    for start, row in table("cudnn").items():
        if major(start) == major(cudnn) and at_least(cudnn, start):
            rows.append(row)
    if "." in cudnn:
        return rows[-1:]
    return rows


def _may_gain_cuda(cudnn: str, cuda: str) -> bool:
    """Returns True if both are so new that the table cannot say whether they go together."""
    last_start, last_row = list(table("cudnn").items())[-1]
    return at_least(cudnn, last_start) and major(cuda) > max(last_row["cuda"])


def toolkit_of_ptx(isa: str) -> str | None:
    """Returns the first bundled toolkit that writes this PTX ISA or a later one."""
    toolkits: dict[str, Any] = bundled("toolkits")["toolkits"]
    for cuda, row in toolkits.items():
        if numbers(row["ptx"]) >= numbers(isa):
            return cuda
    return None


@cache
def compiles_ptx(driver: str, isa: str) -> bool:
    """Returns True if the driver knows this PTX ISA, as it is no older than the ISA's toolkit."""
    rows = bundled("toolkits")["toolkits"]  # a user's row could hide a scan's finding
    toolkit = toolkit_of_ptx(isa)
    if toolkit is None:  # the ISA is newer than the table, so the driver must be newer too
        return major(driver) > max(major(row["driver"]) for row in rows.values())
    return at_least(driver, rows[toolkit]["driver"])
