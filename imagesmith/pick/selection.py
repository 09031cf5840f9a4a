"""Picks the best image that can really be had: from an engine here, or from a registry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from imagesmith.model.finding import Finding
from imagesmith.pick.rules import Candidate, Need, rank, violations, why_outranked
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, Publication

Loss = tuple[Candidate, list[Finding]]


@dataclass(frozen=True)
class Sources:
    ledger: Ledger
    is_local: Callable[[Entry], bool]
    confirm: Callable[[str, Sequence[int]], Finding | None]  # that a pinned image is still signed
    remote: Sequence[Entry] = ()  # what registries hold, with signatures that verify


@dataclass
class Picked:
    need: Need
    winner: Candidate | None = None
    reference: str | None = None  # pinned by digest
    losers: list[Loss] = field(default_factory=list)


def pick(need: Need, sources: Sources) -> Picked:
    picked, fitting = Picked(need), []
    for digest, standing in sources.ledger.standing(sources.remote).items():
        candidate = Candidate(digest, standing)
        if against := violations(candidate, need):
            picked.losers.append((candidate, against))
        else:
            fitting.append(candidate)
    runners_up: list[Loss] = []
    for candidate in sorted(fitting, key=lambda candidate: rank(candidate, need), reverse=True):
        if picked.winner:
            runners_up.append((candidate, [why_outranked(candidate, picked.winner, need)]))
        elif isinstance(found := _reference(candidate, need, sources), Finding):
            runners_up.append((candidate, [found]))
        else:
            picked = replace(picked, winner=candidate, reference=found)
    picked.losers[:0] = runners_up
    return picked


def _reference(candidate: Candidate, need: Need, sources: Sources) -> str | Finding:
    """A registry's name serves any host. The engine's id serves this one, and needs no network."""
    entries = [candidate.standing[arch] for arch in need.archs]
    signed = [entry for entry in sources.remote if entry.config_digest == candidate.config_digest]
    if remote := next((e.remote for e in signed if e.arch == need.archs[0]), None):
        return remote
    found = _from_the_store(entries, need, sources)
    if isinstance(found, str) and not all(map(Entry.is_intact_pass, entries)):
        return Finding("unreadable", "Its certificate is damaged.", "Certify it again.")
    return found


def _from_the_store(entries: Sequence[Entry], need: Need, sources: Sources) -> str | Finding:
    first = entries[0]
    places: dict[str, list[tuple[Entry, Publication]]] = {}
    if need.is_here and sources.is_local(first):
        return first.image_id
    for entry in entries:
        for found in sources.ledger.published(entry):
            places.setdefault(found.pinned, []).append((entry, found))
    trouble = None
    for pinned, pairs in places.items():
        if not (trouble := sources.confirm(pinned, [entry.arch for entry, _ in pairs])):
            return pinned
        if trouble.code == "no-certificate" and any(e.created < p.created for e, p in pairs):
            return trouble  # it was withdrawn after its last pass
    if sources.is_local(first):
        return first.image_id
    message = "The engine here no longer has it, and it was not published."
    return trouble or Finding("image-missing", message, "Build it again.")
