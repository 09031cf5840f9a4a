"""The scan of an image or an environment, as a certificate holds it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from imagesmith.compat.archs import sass_runs_on
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.labels import ARCH_LABEL, COMPILED_LABEL
from imagesmith.model.packages import package_name, waived_packages
from imagesmith.model.scan_summary import ScannedFile, ScanSummary
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Options
from imagesmith.scan.binary import count_targets
from imagesmith.scan.folder import list_folder, read_file
from imagesmith.scan.images import from_engine, list_saved
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ScanJudge
from imagesmith.scan.names import is_shared_library
from imagesmith.scan.targets import reading
from imagesmith.scan.tree import Tree
from imagesmith.suite.fingerprint import NOT_ITS_OWN


def scan_image(engine: Engine, image: Image, arch: int, options: Options) -> ScanSummary:
    return _scan("the image", lambda: from_engine(engine, image, _ignore), arch, options)


def config_digest(engine: Engine, image: Image) -> str:
    """Where the engine has to save the image for this, the same pass serves the scan."""
    with _reading("the image"):
        return engine.config_digest(image, partial(list_saved, image))


def scan_environment(
    folder: Path, arch: int, options: Options, outside: Mapping[str, str]
) -> ScanSummary:
    """`outside` has files of editable installs and the like, each with its package."""
    readable = [path for path in outside if os.access(path, os.R_OK)]

    def read() -> Tree:
        listing = list_folder(folder, _ignore, NOT_ITS_OWN)
        for path in readable:
            name = f"outside/site-packages/{outside[path]}{path}"  # this tells the scan whose it is
            listing.add(name, read_file(Path(path), name))
        return Tree("folder").apply(listing)

    return _scan("the environment", read, arch, options).model_copy(update={"outside": readable})


def _ignore(path: str, size: int) -> None:
    pass


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with reading(what):
            yield
    except InputError as error:  # nothing that the user typed is at fault
        raise HostError(error.finding.message, error.finding.remedy, error.finding.code) from error


def _scan(what: str, read: Callable[[], Tree], arch: int, options: Options) -> ScanSummary:
    with _reading(what):
        inventory = Inventory(read())
    extensions = inventory.extensions(options.extensions)
    waived = waived_packages(options.policy.waive)
    borrows = inventory.tree.kind == "folder"
    has_python = borrows or inventory.has_python
    judge = ScanJudge(
        inventory, extensions, waived, only=options.policy.frameworks, borrows=borrows
    )
    judged = judge.on(arch)
    return ScanSummary(
        verdict=judged.verdict,
        required=judged.required,
        extensions=list(extensions),
        blockers=[*judged.blockers, *_without_gpu_code(inventory, waived)],
        warnings=[*judged.warnings, *judge.warnings, *_for_other_archs(inventory)],
        floors=list(judged.floors),
        compat_driver=judge.compat_driver,
        has_python=has_python,
        libraries=[] if has_python else sorted(filter(is_shared_library, inventory.by_name)),
        files=[
            ScannedFile(
                path=each.file.path,
                role=each.role,
                verdict=each.verdict,
                package=each.file.framework or each.file.package,
                note=each.note,
                sass=count_targets(each.file.binary.modules, "sass"),
                ptx=count_targets(each.file.binary.modules, "ptx"),
            )
            for each in judged.files
        ],
    )


def _without_gpu_code(inventory: Inventory, waived: Sequence[str]) -> Iterator[Finding]:
    """A setup script that sees no GPU often leaves its kernels out, and says nothing."""
    for name in inventory.tree.labels.get(COMPILED_LABEL, "").split():
        has_code = any(file.binary.code for file in inventory.declared(name))
        if not has_code and package_name(name) not in waived:
            yield Finding(
                "cpu-only-build",
                f"The extension {name} was compiled, but has no GPU code.",
                "Make it build its kernels with no GPU present: see `env` of an extension. "
                "A package without kernels goes under `pip`.",
            )


def _for_other_archs(inventory: Inventory) -> Iterator[Finding]:
    own = set(re.findall(r"\d+", inventory.tree.labels.get(ARCH_LABEL, "")))
    for name in inventory.tree.labels.get(COMPILED_LABEL, "").split():
        built = {
            t for file in inventory.declared(name) for t in count_targets(file.binary.code, "sass")
        }
        unused = {t for t in built if not any(sass_runs_on(t, int(arch)) for arch in own)}
        if others := sorted({target.rstrip("af") for target in unused} - own, key=int):
            message = f"The extension {name} also has code for sm_{', '.join(others)}."
            yield Finding("other-archs", message, "Its setup script names archs of its own.")
