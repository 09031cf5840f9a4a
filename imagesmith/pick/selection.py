"""Picks the best image that can really be had: from an engine here, or from a registry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from imagesmith.model.finding import Finding
from imagesmith.pick.rules import Candidate, Need, rank, violations, why_outranked
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger

# An image that was not picked, with the reasons.
Loser = tuple[Candidate, list[Finding]]


@dataclass(frozen=True)
class Sources:
    """Where certificates come from, and how to find out whether an image is still there."""

    ledger: Ledger
    is_local: Callable[[Entry], bool]
    # Returns None if the image at a pinned reference is still signed for the archs, else why not.
    confirm: Callable[[str, Sequence[int]], Finding | None]
    remote: Sequence[Entry] = ()  # what registries hold, with signatures that verify
    is_intact: Callable[[Entry], bool] = Entry.is_intact_pass


@dataclass
class Picked:
    """The outcome of a pick. If nothing fits, there is no winner and no reference."""

    need: Need
    winner: Candidate | None = None
    reference: str | None = None  # pinned by digest
    losers: list[Loser] = field(default_factory=list)  # those that fit come first


def pick(need: Need, sources: Sources) -> Picked:
    """Returns the best image that fits the need and is still there, and why each other lost."""
    return choose(need, sources, *sort_by_fit(need, sources))


def sort_by_fit(need: Need, sources: Sources) -> tuple[list[Candidate], list[Loser]]:
    """Returns the images that fit the need, the best first, and the others with their reasons."""
    fitting = []
    unfit: list[Loser] = []
    for digest, standing in sources.ledger.standing(sources.remote).items():
        candidate = Candidate(digest, standing)
        reasons = violations(candidate, need)
        if reasons:
            unfit.append((candidate, reasons))
        else:
            fitting.append(candidate)
    fitting.sort(key=lambda candidate: rank(candidate, need), reverse=True)
    return fitting, unfit


def choose(
    need: Need, sources: Sources, fitting: Sequence[Candidate], unfit: Sequence[Loser]
) -> Picked:
    """Returns the first of the fitting images that is still there, and why each other lost."""
    picked = Picked(need)
    for candidate in fitting:
        if picked.winner:
            picked.losers.append((candidate, [why_outranked(candidate, picked.winner, need)]))
            continue
        reference_or_reason = find_reference(candidate, need, sources)
        if isinstance(reference_or_reason, Finding):
            picked.losers.append((candidate, [reference_or_reason]))
        else:
            picked.winner = candidate
            picked.reference = reference_or_reason
    picked.losers += unfit
    return picked


def find_reference(candidate: Candidate, need: Need, sources: Sources) -> str | Finding:
    """Returns a reference by which the image can be run, or a finding that says why there is none.

    A reference in a --from registry comes first, as it serves any host.
    """
    for entry in sources.remote:
        if entry.config_digest == candidate.config_digest and entry.arch == need.archs[0]:
            if entry.remote:
                return entry.remote
            break
    entries = [candidate.standing[arch] for arch in need.archs]
    reference = _reference_from_store(entries, need, sources)
    if isinstance(reference, str) and not all(map(sources.is_intact, entries)):
        return Finding("unreadable", "Its certificate is damaged.", "Certify it again.")
    return reference


def _reference_from_store(entries: Sequence[Entry], need: Need, sources: Sources) -> str | Finding:
    """Returns the engine's id of an image, or a place where this host published it, or why neither.

    `entries` are the image's, one for each arch. For this host the id comes first, and for another
    host a published reference does. Either way, an image that another host has withdrawn from the
    registry is refused.
    """
    first_entry = entries[0]
    archs_by_reference: dict[str, list[int]] = {}
    published_since_last_pass = set()
    for entry in entries:
        for publication in sources.ledger.published(entry):
            archs_by_reference.setdefault(publication.pinned, []).append(entry.arch)
            if entry.created < publication.created:
                published_since_last_pass.add(publication.pinned)
    problem = None
    for reference, archs in archs_by_reference.items():
        problem = sources.confirm(reference, archs)
        if not problem:
            is_at_hand = need.is_here and sources.is_local(first_entry)
            return first_entry.image_id if is_at_hand else reference
        if problem.code == "no-certificate" and reference in published_since_last_pass:
            return problem  # it was withdrawn after its last pass
    if sources.is_local(first_entry):
        return first_entry.image_id
    message = "The engine here no longer has it, and it was not published."
    return problem or Finding("image-missing", message, "Build it again.")
