"""The scan of an image or an environment, as a certificate holds it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from imagesmith.certify.ignored_archs import with_ignored_archs
from imagesmith.compat.archs import sass_runs_on
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.labels import ARCH_LABEL, COMPILED_LABEL
from imagesmith.model.packages import jit_waived_packages, package_name, waived_packages
from imagesmith.model.scan_summary import FaultIfLoaded, ScannedFile, ScanSummary
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Options
from imagesmith.scan.binary import count_targets
from imagesmith.scan.file_findings import Judged
from imagesmith.scan.folder import list_folder, read_file
from imagesmith.scan.images import from_engine, list_saved
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ScanJudge
from imagesmith.scan.names import is_shared_library
from imagesmith.scan.targets import reading
from imagesmith.scan.tree import Tree
from imagesmith.scan.unused_code import LatentFault
from imagesmith.suite.fingerprint import NOT_ITS_OWN


def scan_image(engine: Engine, image: Image, arch: int, options: Options) -> ScanSummary:
    """Scans an image of the engine for one arch, and returns the summary for a certificate."""
    read = partial(from_engine, engine, image, _ignore_progress)
    return _scan("the image", read, arch, options)


def config_digest(engine: Engine, image: Image) -> str:
    """Returns the digest of the image's config, which names the image in every engine.

    If the engine has to save the image for this, the same pass lists the layers for the scan.
    """
    with _reading("the image"):
        return engine.config_digest(image, partial(list_saved, image))


def scan_environment(
    folder: Path, arch: int, options: Options, outside: Mapping[str, str]
) -> ScanSummary:
    """Scans a virtual or conda environment for one arch, and returns the summary.

    `outside` maps each binary that lies elsewhere, such as in an editable install, to its package.
    """
    readable = [path for path in outside if os.access(path, os.R_OK)]

    def read() -> Tree:
        """Lists the environment's folder, together with the readable binaries outside it."""
        listing = list_folder(folder, _ignore_progress, NOT_ITS_OWN)
        for path in readable:
            name = f"outside/site-packages/{outside[path]}{path}"  # this tells the scan whose it is
            listing.add(name, read_file(Path(path), name))
        return Tree("folder").apply(listing)

    summary = _scan("the environment", read, arch, options)
    return summary.model_copy(update={"outside": readable})


def _ignore_progress(path: str, size: int) -> None:
    """Takes a reader's report of progress, and does nothing."""


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """Turns damaged data that is read in the block into a HostError that names `what`."""
    try:
        with reading(what):
            yield
    except InputError as error:  # nothing that the user typed is at fault
        raise HostError(error.finding.message, error.finding.remedy, error.finding.code) from error


def _scan(what: str, read: Callable[[], Tree], arch: int, options: Options) -> ScanSummary:
    """Reads a tree with `read`, judges it for `arch`, and returns the summary for a certificate."""
    with _reading(what):
        inventory = Inventory(read())
    extensions = inventory.extensions(options.extensions)
    waived = waived_packages(options.policy.waive)
    borrows = inventory.tree.kind == "folder"
    has_python = borrows or inventory.has_python
    judge = ScanJudge(
        inventory,
        extensions,
        waived,
        only=options.policy.frameworks,
        borrows=borrows,
        jit_waived=jit_waived_packages(options.policy.waive),
    )
    report = judge.on(arch)
    blockers = with_ignored_archs(report.blockers, inventory.tree.labels, arch)
    blockers += _extensions_without_gpu_code(inventory, waived)
    warnings = [*report.warnings, *judge.warnings]
    warnings += _extensions_with_extra_archs(inventory)
    libraries = []
    if not has_python:
        libraries = sorted(name for name in inventory.by_name if is_shared_library(name))
    return ScanSummary(
        verdict=report.verdict,
        required=report.required,
        extensions=list(extensions),
        blockers=blockers,
        warnings=warnings,
        floors=list(report.floors),
        compat_driver=judge.compat_driver,
        has_python=has_python,
        libraries=libraries,
        files=[_scanned_file(judged) for judged in report.files],
        jit_files=[file.path for file in report.jit_files],
        runtime_ptx_files=_runtime_ptx_files(report.files),
        if_loaded=_faults_if_loaded(report.latent_faults),
        unused_modules=list(report.unused_modules),
    )


def _runtime_ptx_files(files: Sequence[Judged]) -> list[str]:
    """Lists the counting files that use the driver's JIT on every GPU, as they make PTX to run."""
    counting = [judged for judged in files if not judged.skip_reason]
    return [judged.file.path for judged in counting if judged.assessment.code == "runtime-ptx"]


def _faults_if_loaded(faults: Sequence[LatentFault]) -> list[FaultIfLoaded]:
    """Converts the faults that count once a file is loaded to the form of a certificate."""
    stored = []
    for fault in faults:
        files = [file.path for file in fault.files if file.is_loadable]
        unless = [file.path for file in fault.unless]
        if files:
            stored.append(
                FaultIfLoaded(
                    finding=fault.finding, verdict=fault.verdict, files=files, unless=unless
                )
            )
    return stored


def _scanned_file(judged: Judged) -> ScannedFile:
    """Converts a judged file to the form that a certificate stores."""
    file = judged.file
    return ScannedFile(
        path=file.path,
        role=judged.role,
        verdict=judged.verdict,
        package=file.framework or file.package,
        note=judged.note,
        sass=count_targets(file.binary.modules, "sass"),
        ptx=count_targets(file.binary.modules, "ptx"),
    )


def _extensions_without_gpu_code(inventory: Inventory, waived: Sequence[str]) -> Iterator[Finding]:
    """Yields a finding for each extension that imagesmith compiled, and that has no GPU code.

    A setup script that sees no GPU often leaves its kernels out, and says nothing.
    """
    for name in inventory.tree.labels.get(COMPILED_LABEL, "").split():
        has_code = any(file.binary.code for file in inventory.declared(name))
        if not has_code and package_name(name) not in waived:
            yield Finding(
                "cpu-only-build",
                f"The extension {name} was compiled, but has no GPU code.",
                "Make it build its kernels with no GPU present: see `env` of an extension. "
                "A package without kernels goes under `pip`.",
                subject=name,
                package=package_name(name),
            )


def _extensions_with_extra_archs(inventory: Inventory) -> Iterator[Finding]:
    """Warns of each compiled extension with machine code that none of the image's archs runs."""
    image_archs = set(re.findall(r"\d+", inventory.tree.labels.get(ARCH_LABEL, "")))
    for name in inventory.tree.labels.get(COMPILED_LABEL, "").split():
        extra_archs = set()
        for file in inventory.declared(name):
            for target in count_targets(file.binary.code, "sass"):
                if not any(sass_runs_on(target, int(arch)) for arch in image_archs):
                    extra_archs.add(target.rstrip("af"))
        extra_archs -= image_archs
        if extra_archs:
            listed = ", ".join(sorted(extra_archs, key=int))
            yield Finding(
                "other-archs",
                f"The extension {name} also has code for sm_{listed}.",
                "Its setup script names archs of its own.",
                subject=name,
                package=package_name(name),
            )
