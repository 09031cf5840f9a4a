"""Judges a whole target for one arch: which files count, and what they add up to. Pure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from imagesmith._util.text import some
from imagesmith.compat.tables import table
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import Role, ScanVerdict
from imagesmith.scan.inventory import File, Inventory, is_nvidia, matches
from imagesmith.scan.judge_file import WORST_FIRST, Assessment, assess

_NAMES_AN_ARCH = re.compile(
    r"(?<![a-z])(sm_?\d\d|ampere|hopper|blackwell|fa[34](?![a-z0-9]))", re.I
)
_REMEDIES = {
    "arch-not-built": "Rebuild it for sm_{arch}, or install a build that has that.",
    "ptx-jit": "Rebuild it with machine code for sm_{arch}.",
    "driver-too-old": "Upgrade the driver, or use a build from an older CUDA.",
    "new-format": "Pass --driver to judge it for yours, or rebuild it without --concat.",
    "partial-code": "If those kernels are used on sm_{arch}, rebuild them for it.",
    "unreadable": "Replace it with an intact copy, or test it on a GPU.",
}


@dataclass(frozen=True)
class Judged:
    file: File
    role: Role
    assessment: Assessment
    note: str = ""  # why it is optional


@dataclass(frozen=True)
class ArchReport:
    arch: int
    verdict: ScanVerdict
    required: ScanVerdict  # of the required files alone
    files: tuple[Judged, ...]
    blockers: tuple[Finding, ...]  # against required files
    findings: tuple[Finding, ...]  # all others


def worst(verdicts: Iterable[ScanVerdict]) -> ScanVerdict:
    return min(verdicts, key=WORST_FIRST.index, default="no-gpu-code")


def judge_arch(
    inventory: Inventory, arch: int, driver: str | None = None, extensions: Sequence[str] = ()
) -> ArchReport:
    assessed = {
        file: assess(file, arch, driver)
        for file in inventory.files
        if file.binary.code or file.binary.problem
    }
    declared = [inventory.declared(name) for name in extensions]
    own = [file for file in inventory.files if file.framework]
    needed = inventory.with_links([*own, *(file for files in declared for file in files)])
    linked = inventory.with_links([f for f in inventory.files if not is_nvidia(f.library)])
    notes = {file: _why_optional(file, bool(own) and file not in linked) for file in assessed}

    # Where every file is for one arch or another, one of them has to be for this.
    for group in (*declared, [] if own else inventory.files):
        members = [file for file in group if file in assessed]
        if members and all(notes[file] for file in members):
            notes[max(members, key=lambda f: WORST_FIRST.index(assessed[f].verdict))] = ""

    files = tuple(
        Judged(file, _role(notes[file], file in needed), assessment, notes[file])
        for file, assessment in assessed.items()
    )
    required = [judged for judged in files if judged.role == "required"]
    faulty = [judged for judged in required if judged.assessment.verdict != "native"]
    unread: list[ScanVerdict] = ["unknown"] if inventory.tree.escaping else []
    counting = [judged.assessment.verdict for judged in files if judged.role != "optional"]
    others = sorted(
        (judged for judged in files if judged.assessment.code and judged not in faulty),
        key=lambda judged: judged.role == "optional",
    )
    return ArchReport(
        arch,
        worst([*counting, *unread]),
        worst([*(judged.assessment.verdict for judged in required), *unread]),
        files,
        _findings(faulty, arch),
        _findings([judged for judged in others if _is_worth_saying(judged)], arch),
    )


def _role(note: str, needed: bool) -> Role:
    return "optional" if note else "required" if needed else "extension"


def _why_optional(file: File, unlinked: bool) -> str:
    optional, binary = table("scan")["optional"], file.binary
    if glob := matches(file.library, optional):
        return str(optional[glob])
    if unlinked and is_nvidia(file.library):
        return "nothing here links to it"
    if binary.format in ("static", "ptx"):
        return "it is used only when compiling"
    if binary.problem:
        return ""
    targets = [entry.target for module, _ in binary.code for entry in module if entry.kind != "lto"]
    if targets and all(target.endswith(("a", "f")) for target in targets):
        return "it is built for the special instructions of one kind of GPU"
    if binary.format == "cubin" or _NAMES_AN_ARCH.search(file.path.rpartition("/")[2]):
        return "it is meant for one kind of GPU"
    return ""


def _is_worth_saying(judged: Judged) -> bool:
    """What the data excuses is true of every healthy image."""
    excused = matches(judged.file.library, table("scan")["optional"])
    return judged.role != "optional" or not excused


def _findings(files: Sequence[Judged], arch: int) -> tuple[Finding, ...]:
    """One for each package and cause. NVIDIA's libraries come last, and as one package."""
    groups: dict[tuple[str, str, bool], list[Judged]] = {}
    for judged in sorted(files, key=lambda judged: is_nvidia(judged.file.library)):
        package = "nvidia" if is_nvidia(judged.file.library) else judged.file.package
        key = (package, judged.assessment.code, judged.role == "optional")
        groups.setdefault(key, []).append(judged)
    findings = []
    for (_, code, optional), (first, *rest) in groups.items():
        message = f"{first.file.path} {first.assessment.why}."
        if rest:
            message += f" Likewise {some(judged.file.path.rpartition('/')[2] for judged in rest)}."
        if optional:
            remedy = f"None needed unless you use it on sm_{arch}: {first.note}."
            findings.append(Finding("optional-library", message, remedy))
        else:
            findings.append(Finding(code, message, _REMEDIES[code].format(arch=arch)))
    return tuple(findings)
