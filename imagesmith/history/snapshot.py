"""What `diff` compares of a target. Pure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from posixpath import basename

from imagesmith._util.text import size
from imagesmith.compat.bugs import matching_bugs
from imagesmith.frameworks.registry import recipes
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, oldest_driver
from imagesmith.model.image_models import read_models_label
from imagesmith.model.packages import component
from imagesmith.model.verdict import CheckResult
from imagesmith.model.versions import numbers, series
from imagesmith.model.watched import Watched
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ArchReport, ScanJudge
from imagesmith.scan.listing import INTERPRETER, VERSION_FILE
from imagesmith.scan.names import is_nvidia, why_unused

# These faults already show in the verdict on a GPU.
_FAULTS_OF_ONE_GPU = ("arch-not-built", "ptx-jit", "driver-too-old")


@dataclass(frozen=True)
class Snapshot:
    """The facts of one scanned target, in a form that is easy to compare."""

    platform: str | None
    packages: Mapping[str, str]  # the version of each, without NVIDIA's libraries
    for_gpu: frozenset[str]  # the packages with GPU code
    cuda_libraries: Mapping[str, str]  # by package, or by file where that is in none of NVIDIA's
    python: str
    env: Mapping[str, str]
    size: int
    verdicts: Mapping[FleetGpu, str]
    reasons: Mapping[FleetGpu, str]  # the message of the first finding against each GPU
    driver_floor: str | None
    faults: Mapping[str, str]  # the messages of faults on any GPU, by code and subject
    bugs: Mapping[str, str]  # the messages of known bugs, by id
    checks: Mapping[int, Sequence[CheckResult]]  # of its latest run on each arch
    workloads: Mapping[int, Sequence[Watched]]  # as they were watched in those runs
    models: Mapping[str, str]  # what each is, by its folder


def snapshot_of(
    inventory: Inventory,
    gpus: Sequence[FleetGpu],
    checks: Mapping[int, Sequence[CheckResult]],
    workloads: Mapping[int, Sequence[Watched]] | None = None,
) -> Snapshot:
    """Judges a scanned target on each GPU, and gathers all that `diff` compares."""
    judge = ScanJudge(inventory, inventory.extensions(()))
    reports = {gpu: judge.on(gpu.arch, gpu.driver) for gpu in gpus}
    verdicts, reasons = {}, {}
    findings: list[Finding] = []
    for gpu, report in reports.items():
        verdicts[gpu] = report.verdict
        reasons[gpu] = report.blockers[0].message if report.blockers else ""
        findings += report.blockers
    findings += judge.warnings

    all_packages = _package_versions(inventory)
    nvidia_packages, other_packages = {}, {}
    for name, version in all_packages.items():
        if component(name):
            nvidia_packages[name] = version
        else:
            other_packages[name] = version
    return Snapshot(
        platform=inventory.tree.platform,
        packages=other_packages,
        for_gpu=frozenset(file.package for file in inventory.files if file.is_for_gpu),
        cuda_libraries=_versions_by_component(nvidia_packages) | _loose_libraries(inventory),
        python=", ".join(_python_versions(inventory)),
        env=inventory.tree.env,
        size=inventory.tree.size,
        verdicts=verdicts,
        reasons=reasons,
        driver_floor=_lowest_driver_floor(reports.values()),
        faults=_fault_messages(findings),
        bugs=_known_bugs(inventory, all_packages, gpus),
        checks=checks,
        workloads=workloads or {},
        models={model.path: str(model) for model in read_models_label(inventory.tree.labels)},
    )


def cuda_of(inventory: Inventory, packages: Mapping[str, str]) -> str | None:
    """Returns the CUDA that torch says it is built with, or else that of the runtime's wheel."""
    texts: list[str] = []
    for path, node in inventory.nodes.items():
        if path.endswith(VERSION_FILE):
            texts += node.lines
    for name, version in packages.items():
        if component(name) == "cuda-runtime":
            texts.append(version)
    cuda = re.search(r"\d+\.\d", " ".join(texts))
    if not cuda:
        return None
    return series(cuda[0])


def _fault_messages(findings: Iterable[Finding]) -> dict[str, str]:
    """Returns the message of each fault that is not about one GPU, keyed by code and subject."""
    messages = {}
    for finding in findings:
        if finding.code not in _FAULTS_OF_ONE_GPU:
            messages[f"{finding.code}: {finding.subject}"] = finding.message
    return messages


def _package_versions(inventory: Inventory) -> dict[str, str]:
    """Returns the version of each installed package. Several versions are joined with commas."""
    versions_by_name: dict[str, set[str]] = {}
    for package in inventory.packages:
        is_vendored = "-packages/" in package.site  # another package carries it within itself
        if not is_vendored:
            versions_by_name.setdefault(package.name, set()).add(package.version)
    python_names = set(versions_by_name)
    for package in inventory.conda_packages:
        if package.name not in python_names:
            versions_by_name.setdefault(package.name, set()).add(package.version)
    return {
        name: ", ".join(sorted(versions, key=numbers))
        for name, versions in versions_by_name.items()
    }


def _versions_by_component(nvidia_packages: Mapping[str, str]) -> dict[str, str]:
    """Returns the versions of NVIDIA's wheels, by library name such as `nvidia-cudnn`.

    The wheels of one library have another name for each CUDA, which would hide an upgrade.
    """
    versions_by_name: dict[str, list[str]] = {}
    for name, version in sorted(nvidia_packages.items()):
        versions_by_name.setdefault(f"nvidia-{component(name)}", []).append(version)
    return {name: ", ".join(versions) for name, versions in versions_by_name.items()}


def _loose_libraries(inventory: Inventory) -> dict[str, str]:
    """Returns the version and size of each NVIDIA library that is in none of NVIDIA's wheels.

    Such a library comes with the base, or is bundled in another package. The size tells two
    builds of one name apart.
    """
    builds_by_library: dict[str, set[str]] = {}
    for file in inventory.files:
        if not is_nvidia(file.library) or component(file.package) or file.is_private:
            continue
        if file.binary.format == "elf" and inventory.can_load(file):
            version = basename(file.path).partition(".so.")[2]
            build = f"{version} ({size(file.binary.size)})".strip()
            builds_by_library.setdefault(file.library, set()).add(build)
    return {library: ", ".join(sorted(builds)) for library, builds in builds_by_library.items()}


def _python_versions(inventory: Inventory) -> list[str]:
    """Returns the versions, such as 3.12, of the Python interpreters that the target can use."""
    versions = set()
    for path in inventory.nodes:
        if INTERPRETER.search(path) and not why_unused(path):
            match = re.search(r"(3\.\d+)m?$", path)
            if match:
                versions.add(match[1])
    return sorted(versions)


def _lowest_driver_floor(reports: Iterable[ArchReport]) -> str | None:
    """Returns the oldest driver that runs the target on any one of the GPUs.

    The other GPUs are left out, since a new GPU needs a new driver for any image.
    """
    floors = []
    for report in reports:
        drivers = [floor.driver for floor in report.floors]
        floors.append(max(drivers, key=numbers, default=None))
    return oldest_driver(floors)


def _known_bugs(
    inventory: Inventory, packages: Mapping[str, str], gpus: Sequence[FleetGpu]
) -> dict[str, str]:
    """Returns, by id, the message of each known bug that the frameworks have on any GPU."""
    cuda = cuda_of(inventory, packages) or ""
    messages = {}
    for name, version in packages.items():
        frameworks = [recipe.name for recipe in recipes().values() if recipe.is_package(name)]
        for framework, gpu in product(frameworks, gpus):
            for bug in matching_bugs(framework, version, cuda, gpu.arch):
                messages[bug.id] = bug.finding.message
    return messages
