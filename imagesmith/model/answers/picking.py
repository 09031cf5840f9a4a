"""The answers of `pick` and `run`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from imagesmith.model.answers.certificates import Certificate
from imagesmith.model.finding import Finding


@dataclass(frozen=True, kw_only=True)
class Rejected:
    name: str
    config_digest: str | None
    reasons: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Placement:
    """One image, with the nodes of a fleet that get it."""

    name: str  # such as sm80-90; it may be a part of a name in Kubernetes
    reference: str
    gpus: tuple[str, ...]
    nodes: tuple[str, ...]
    affinity: Mapping[str, Any]  # as in a pod's spec; it selects exactly `nodes`
    certificates: tuple[Certificate, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Unplaced:
    """Nodes that no certified image fits. `build` may be a command that makes an image for them."""

    nodes: tuple[str, ...]
    gpus: tuple[str, ...]
    reason: str
    findings: tuple[Finding, ...]  # the reason with its remedy, then what stands against `build`
    build: str | None


@dataclass(frozen=True, kw_only=True)
class Pick:
    """If nothing fits, `reference` is None, and `build` may be a command that makes an image.

    For a fleet, the answer is in `placements` and `unplaced`. It has a `reference` only if one
    image serves every node.
    """

    reference: str | None
    certificates: tuple[Certificate, ...]
    findings: tuple[Finding, ...]
    build: str | None
    rejected: tuple[Rejected, ...] = ()
    placements: tuple[Placement, ...] = ()
    unplaced: tuple[Unplaced, ...] = ()
    text: str | None = None  # the placements as Helm values or Kustomize files, if asked for
    tags: tuple[str, ...] = ()  # the publisher's own, which point to `reference` and are signed


@dataclass(frozen=True, kw_only=True)
class Run(Pick):
    command: tuple[str, ...] | None = None  # None if nothing fits
    exit_code: int | None = None  # None in a dry run
