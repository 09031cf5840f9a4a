"""The scan of an image, as a certificate holds it and as the judge weighs it."""

from collections.abc import Iterator, Sequence

from imagesmith.compat.tables import scan_rows
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.labels import ARCH_LABEL, COMPILED_LABEL
from imagesmith.model.scan_summary import ScannedFile, ScanSummary
from imagesmith.model.verdict import Verdict, Violation
from imagesmith.oci.image import Image
from imagesmith.scan.binary import count_targets
from imagesmith.scan.hygiene import hygiene
from imagesmith.scan.images import from_engine
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import judge_arch
from imagesmith.scan.targets import reading


def scan_image(engine: Engine, image: Image, arch: int, extensions: Sequence[str]) -> ScanSummary:
    try:
        with reading("the image"):
            inventory = Inventory(from_engine(engine, image, lambda path, size: None))
    except InputError as error:  # nothing that the user typed is at fault
        raise HostError(error.finding.message, error.finding.remedy, error.finding.code) from error
    extensions = inventory.extensions(extensions)
    judged = judge_arch(inventory, arch, extensions=extensions)
    return ScanSummary(
        verdict=judged.verdict,
        required=judged.required,
        extensions=list(extensions),
        blockers=[*judged.blockers, *_without_gpu_code(inventory)],
        warnings=[*judged.findings, *hygiene(inventory), *_for_other_archs(inventory)],
        files=[
            ScannedFile(
                path=each.file.path,
                role=each.role,
                verdict=each.assessment.verdict,
                sass=count_targets(each.file.binary.modules, "sass"),
                ptx=count_targets(each.file.binary.modules, "ptx"),
            )
            for each in judged.files
        ],
    )


def _without_gpu_code(inventory: Inventory) -> Iterator[Finding]:
    """A setup script that sees no GPU often leaves its kernels out, and says nothing."""
    for name in inventory.tree.labels.get(COMPILED_LABEL, "").split():
        if not any(file.binary.code for file in inventory.declared(name)):
            yield Finding(
                "cpu-only-build",
                f"The extension {name} was compiled, but has no GPU code.",
                "Make it build its kernels with no GPU present: see `env` of an extension. "
                "A package without kernels goes under `pip`.",
            )


def _for_other_archs(inventory: Inventory) -> Iterator[Finding]:
    own = set(inventory.tree.labels.get(ARCH_LABEL, "").split())
    for name in inventory.tree.labels.get(COMPILED_LABEL, "").split():
        built = {
            t
            for file in inventory.declared(name)
            for t in count_targets(file.binary.modules, "sass")
        }
        if others := sorted({target.rstrip("af") for target in built} - own, key=int):
            message = f"The extension {name} also has code for sm_{', '.join(others)}."
            yield Finding("other-archs", message, "Its setup script names archs of its own.")


def against_scan(scan: ScanSummary, on_gpu: bool, frameworks: Sequence[str]) -> Iterator[Violation]:
    """Missing code bars any image. Code that cannot be read bars only one that no GPU has run."""
    unread: Verdict | None = None if on_gpu else "error"
    weights: dict[str, Verdict | None] = {"ptx-jit": "jit-only", "unreadable": unread}
    for finding in scan.blockers:
        yield Violation(weights.get(finding.code, "failed"), finding)
    no_code_is_fine = all(scan_rows().get(name, {}).get("may_lack_code") for name in frameworks)
    accepted = ("native", "no-gpu-code") if no_code_is_fine else ("native",)
    if scan.required not in accepted and not scan.blockers:
        message = "The scan could not find or read all of the framework's GPU code."
        remedy = "Run `imagesmith scan` on the image to see what it holds."
        yield Violation(unread, Finding("unreadable", message, remedy))
    for finding in scan.warnings:
        yield Violation(None, finding)
