"""Explains why a package that imagesmith compiled has no code for one of the image's archs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from imagesmith.model.finding import Finding
from imagesmith.model.labels import ARCH_LABEL, COMPILED_LABEL
from imagesmith.model.packages import package_name
from imagesmith.resolve.arch_variables import read_arch_variables_label


def with_ignored_archs(
    findings: Sequence[Finding], labels: Mapping[str, str], arch: int
) -> list[Finding]:
    """Rewords each finding that a compiled package lacks `arch`, though it was asked for that."""
    if str(arch) not in labels.get(ARCH_LABEL, "").split():
        return list(findings)
    variables: dict[str, list[str]] = {}
    for name in labels.get(COMPILED_LABEL, "").split():
        variables[package_name(name)] = []
    variables |= read_arch_variables_label(labels)
    reworded = []
    for finding in findings:
        if finding.code in ("arch-not-built", "ptx-jit") and finding.package in variables:
            reworded.append(_as_ignored(finding, variables[finding.package], arch))
        else:
            reworded.append(finding)
    return reworded


def _as_ignored(finding: Finding, variables: Sequence[str], arch: int) -> Finding:
    """Adds that the build ignored the list of archs, and says how to give it the arch."""
    message = (
        f"{finding.message} imagesmith compiled {finding.package} for sm_{arch}, and its build "
        "ignored that list of archs."
    )
    remedy = f"Find where its setup.py names archs, and add sm_{arch} there."
    if variables:
        remedy = (
            f"Its build reads {' and '.join(variables)}. Set that under `env` to include "
            f"sm_{arch}, in the form that its setup.py expects."
        )
    return replace(finding, message=message, remedy=remedy)
