"""What the shipped scans of published wheels tell `explain`."""

import re
from collections.abc import Iterable

from imagesmith.diagnose.explain.cause import Cause, Confidence, cause
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import major, numbers, starts_with
from imagesmith.resolve.wheel_code import shipped
from imagesmith.resolve.wheel_code.judge import CodeFault, ImageCode, ImageSetting

# The parts of a wheel's name that a traceback does not show, as in libcudf-cu12 and warp-lang.
_NOT_IN_A_TRACEBACK = re.compile(r"^lib|-(gpu|lang|cu\d+|cuda-?\d+x?)\b")
_CUDA_IN_NAME = re.compile(r"-cu(?:da-?)?(\d\d)")
_CUDA_OF_PLAIN_NVIDIA_NAMES = 13


def fault_in_wheel(package: str, version: str | None, setup: Setup) -> Cause | None:
    """Returns why a package's published wheel cannot run on the setup's GPU, or None.

    The cause is never certain, since the user may have another build of the same version. Without
    a version, the newest scanned release stands in, and the cause is only possible.
    """
    faults = []
    for name in _wheel_names(package, setup):
        releases = shipped.shipped_releases(name)
        for release in _releases_like(version, releases):
            faults.append((release, _fault_of(name, releases[release], setup)))
    if not faults or not all(fault for _, fault in faults):
        return None
    release, fault = faults[0]
    assert fault
    return _as_cause(fault, version, release)


def _wheel_names(package: str, setup: Setup) -> list[str]:
    """Lists the scanned packages that a traceback's package may be, for the setup's CUDA."""
    names = []
    for path in sorted(shipped.DATA.glob("*.xz")):
        if _NOT_IN_A_TRACEBACK.sub("", path.stem) != package:
            continue
        cuda = _cuda_of(path.stem)
        if not (cuda and setup.cuda) or cuda == major(setup.cuda):
            names.append(path.stem)
    return names


def _cuda_of(name: str) -> int | None:
    """Returns the major CUDA version that a package's name implies, or None."""
    match = _CUDA_IN_NAME.search(name)
    if match:
        return int(match[1])
    return _CUDA_OF_PLAIN_NVIDIA_NAMES if name.startswith("nvidia-") else None


def _releases_like(version: str | None, scanned: Iterable[str]) -> list[str]:
    """Lists the scanned releases that stand for a version: itself, or else its two neighbours.

    The data has every release at which a verdict changes, so neighbours that agree settle it.
    """
    releases = sorted(scanned, key=numbers)
    if version is None:
        return releases[-1:]
    same = [release for release in releases if starts_with(release, version)]
    if same:
        return list(dict.fromkeys([same[0], same[-1]]))
    older = [release for release in releases if numbers(release) < numbers(version)]
    newer = releases[len(older) :]
    return [older[-1], newer[0]] if older and newer else []


def _fault_of(name: str, short_hash: str, setup: Setup) -> CodeFault | None:
    """Returns what keeps one scanned wheel from running at all on the setup's GPU, or None."""
    drivers = {setup.archs[0]: setup.driver_branch}
    setting = ImageSetting(drivers, str(AMD64), setup.python or "3.12", named=[name])
    facts = shipped.shipped_facts(name, short_hash) or {}
    for fault in ImageCode(setting, {name: facts}).faults:
        if fault.is_fatal:
            return fault
    return None


def _as_cause(fault: CodeFault, version: str | None, release: str) -> Cause:
    """Converts a fault of a scanned release to a cause. `version` is the log's, if it has one."""
    code = fault.code
    if code == "arch-not-built" and not fault.is_too_old:
        code = "arch-dropped"
    wheel = f"The published {fault.package} {version}"
    confidence: Confidence = "likely"
    if version is None:
        wheel = f"The newest scanned {fault.package}, {release},"
    if version is None or "+" in version:  # a label such as +cu118 marks another build
        confidence = "possible"
    message = f"{wheel} does not run on sm_{fault.arch}. Its {fault.file_name} {fault.why}."
    command = f"imagesmith scan --package {fault.package}==VERSION --arch {fault.arch}"
    remedy = f"Use another release. `{command}` shows whether it fits."
    return cause(code, confidence, message, "archs", "cudnn", remedy=remedy, image_helps=False)
