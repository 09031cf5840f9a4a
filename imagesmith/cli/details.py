"""Puts into words the parts that several answers share: findings, checks, workloads and pins."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from imagesmith import api
from imagesmith._util.text import duration, size, some, tally
from imagesmith.cli.output import say, say_lines, say_pieces

_Item = TypeVar("_Item")

_STATUS_WORDS = {"native": "passed", "runtime-ptx": "passed", "not-applicable": "skipped"}


def finding_lines(findings: Sequence[api.Finding]) -> list[str]:
    """Returns the lines that show the findings.

    A problem has its remedy on the line below. Notes come last, each on one line.
    """
    problems, notes = [], []
    for finding in findings:
        headline = f"  {finding.code}: " + finding.message.replace("\n", "\n    ")
        if finding.needs_action:
            problems.append(headline)
            if finding.remedy:
                problems.append(f"    {finding.remedy}")
        elif finding.severity == "info":  # the whole text is for the certificate
            first_sentence = headline.partition(". ")[0].removesuffix(".")
            notes.append(f"{first_sentence}. No action is needed.")
        else:
            notes.append(f"{headline} {finding.remedy}")
    return problems + notes


def show_findings(title: str, findings_by_name: Mapping[str, Sequence[api.Finding]]) -> None:
    """Prints the findings of each image under the title. Images with the same share one entry."""
    for findings, names in _group_names(findings_by_name).items():
        say(f"\n{title} {some(names)}", "bold")
        say_lines(finding_lines(findings))


def show_chosen(packages_by_image: Mapping[str, Sequence[api.ChosenPackage]]) -> None:
    """Prints the versions chosen for each image, and why any newer release was passed over."""
    for packages, names in _group_names(packages_by_image).items():
        say(f"\nChosen for {some(names)}", "bold")
        say("  " + ", ".join(f"{package.name} {package.version}" for package in packages))
        for package in packages:
            if package.newest:
                say(f"  Not {package.name} {package.newest}: {package.why}")
            elif package.why:
                say(f"  No later {package.name}: {package.why}")


def _group_names(
    items_by_name: Mapping[str, Sequence[_Item]],
) -> dict[tuple[_Item, ...], list[str]]:
    """Groups the names that have the same items. Leaves out the names that have no items."""
    groups: dict[tuple[_Item, ...], list[str]] = {}
    for name, items in items_by_name.items():
        if items:
            groups.setdefault(tuple(items), []).append(name)
    return groups


def show_excluded(excluded: Sequence[api.Excluded]) -> None:
    """Prints each excluded cell, with the reasons and the nearest flags that work."""
    pieces = []
    for cell in excluded:
        lines = finding_lines(cell.reasons)
        if cell.alternative:
            lines.append(f"  The nearest that works: {cell.alternative.flags}")
        pieces.append((f"\nExcluded: {cell.id}\n", "bold"))
        pieces.append(("\n".join(lines), ""))
        pieces.append(("\n", ""))
    if pieces:
        say_pieces(pieces[:-1])  # in one call, as a plan may exclude thousands


def checks_summary(checks: Sequence[api.Check]) -> str:
    """Counts the checks by outcome, as in '64 passed, 1 failed'."""
    return tally(_STATUS_WORDS.get(check.status, check.status) for check in checks)


def covers_lines(covers: api.Covers | None) -> list[str]:
    """Returns lines that say how far each package was tested, and which were left out."""
    if covers is None:
        return []
    packages_by_title = {
        "results checked": covers.tested,
        "run as workloads": covers.workloads,
        "compiled in each new container": covers.compiles,
        "loaded and scanned": covers.loaded,
        "only scanned": covers.scanned,
        "not part of the verdict": [left_out.package for left_out in covers.left_out],
    }
    lines = []
    for title, packages in packages_by_title.items():
        if packages:
            lines.append(f"  {title}: {some(packages, 12)}")
    if covers.start:
        lines.append(f"  its own command: {covers.start}")
    return lines


def workload_lines(workloads: Sequence[api.WorkloadResult]) -> list[str]:
    """Returns lines with each workload's outcome, and the kernel launches that were seen."""
    lines = []
    for workload in workloads:
        outcome = f"{workload.status}, in {workload.seconds:.1f} s"
        lines.append(f"  workload {workload.name}: {outcome}: {shlex.join(workload.command)}")
        if not workload.launches:
            continue
        counts = []
        for library, count in workload.launches.items():
            counts.append(f"{count:,} by {Path(library).name}")
        first_launch = f"the first after {workload.first_kernel_seconds:.1f} s"
        lines.append(f"    launches: {some(counts, 6)}; {first_launch}")
        if workload.gpu_busy_seconds is not None:
            busy, memory = duration(workload.gpu_busy_seconds), size(workload.peak_gpu_memory or 0)
            lines.append(f"    GPU: busy for about {busy}, with at most {memory} allocated")
        lines.append(f"    values: judged by {workload.values_judged_by}")
    return lines
