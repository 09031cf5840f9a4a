"""Decides what may be published, and under which tags. It touches no registry."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagesmith.certify.judge import judge
from imagesmith.engine.interface import Engine
from imagesmith.model.finding import Finding
from imagesmith.oci.image import Image
from imagesmith.oci.secret_layers import secrets_finding
from imagesmith.publish.tags import Tags, tags_for
from imagesmith.store.certificate import Certificate
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger
from imagesmith.store.projects import ProjectImages
from imagesmith.store.tags import REPOSITORY, is_chosen_name

_AGAIN = "Run `imagesmith certify` on it, on a GPU of that arch."


@dataclass(frozen=True)
class Publishable:
    """One image on one arch, which is certified."""

    image: Image
    entry: Entry
    certificate: dict[str, Any]  # as it is stored
    tags: Tags

    @property
    def arch(self) -> int:
        return self.entry.arch


@dataclass(frozen=True)
class Refusal:
    reference: str
    arch: int | None
    finding: Finding


def built_names(ledger: Ledger, project: ProjectImages, archs: Collection[int]) -> list[str]:
    """Lists the tags that the project's tested images were built under, for `archs` or for any."""
    tag_of = {image_id: tag for tag, image_id in project.latest.items()}
    names = set()
    for entry in ledger.entries:
        if not (entry.is_cell and project.includes(entry)) or (archs and entry.arch not in archs):
            continue
        name = tag_of.get(entry.image_id) or tag_of.get(entry.config_digest) or entry.reference
        if name.startswith(f"{REPOSITORY}:{project.name}-") and is_chosen_name(name):
            names.add(name)
    return sorted(names)


def eligibility_of(
    engine: Engine, image: Image, reference: str, ledger: Ledger, archs: Collection[int]
) -> list[Publishable | Refusal]:
    """The image is known by its content alone, so that no name can stand in for a test."""
    if secrets := secrets_finding(image):
        return [Refusal(reference, None, secrets)]
    digest = engine.config_digest(image)
    standing = ledger.standing().get(digest, {})
    if not standing:
        for path in ledger.damaged:
            if path.parent.name == digest[7:]:
                return [Refusal(reference, None, _damaged(path))]
        message = "This image has never been tested here."
        if any(entry.reference == reference for entry in ledger.entries):
            message = "This is not the image that was tested: it has been rebuilt or retagged."
        return [Refusal(reference, None, Finding("not-tested", message, _AGAIN))]
    origin = image.origin
    is_cell = any(entry.is_cell for entry in ledger.entries if entry.config_digest == digest)
    results: list[Publishable | Refusal] = []
    for arch in archs or sorted(standing):
        entry = standing.get(arch)
        if entry is None:
            finding = Finding("not-tested", f"It has not been tested on sm_{arch}.", _AGAIN)
            results.append(Refusal(reference, arch, finding))
        elif isinstance(found := _certificate(entry, image), Finding):
            if entry.verdict != "certified":
                for still in ledger.still_published(digest, arch)[:1]:
                    found = Finding(found.code, f"{found.message} {still.message}", still.remedy)
            results.append(Refusal(reference, arch, found))
        else:
            stems = [entry.name]
            if origin and is_cell and arch in origin.axes.image_archs:
                family = [origin.matrix, *origin.axes.frameworks, origin.axes.variant]
                stems = [origin.name, "-".join(filter(None, family))]
            results.append(Publishable(image, entry, found, tags_for(stems, arch, digest)))
    return results


def _damaged(path: Path) -> Finding:
    return Finding("unreadable", f"Its certificate {path} is damaged.", _AGAIN)


def _certificate(entry: Entry, image: Image) -> dict[str, Any] | Finding:
    """The stored verdict is not taken on trust: its evidence is judged again."""
    if entry.verdict != "certified" or entry.path is None:
        message = f"It is `{entry.verdict}` on sm_{entry.arch}, not `certified`."
        return Finding("not-certified", message, _AGAIN)
    try:
        fields: dict[str, Any] = json.loads(entry.path.read_bytes())
        stored = Certificate.model_validate(fields)
    except (OSError, ValueError):
        return _damaged(entry.path)
    again = judge(stored.record, stored.scan, stored.question())
    if again.verdict != "certified":
        why = again.findings[0].message if again.findings else "It names no GPU."
        message = f"The evidence in {entry.path} gives `{again.verdict}` today. {why}"
        return Finding("not-certified", message, _AGAIN)
    loaded = {name: stored.record.versions(name) for name in stored.record.frameworks}
    if (stored.image.platform, stored.loaded, stored.checks) != (
        image.platform,
        loaded,
        [*again.checks],
    ):
        return Finding("not-certified", f"{entry.path} does not agree with its evidence.", _AGAIN)
    return fields
