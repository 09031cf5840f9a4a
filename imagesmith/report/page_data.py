"""The data that the page's script filters. Every answer of `pick` in it is worked out here."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any, NamedTuple

from imagesmith._util.text import printable
from imagesmith.compat.archs import is_tegra, known_archs
from imagesmith.compat.forward import data_centre_models
from imagesmith.compat.gpu_names import name_patterns
from imagesmith.model.contents import Contents
from imagesmith.model.platform import ARM64, host_platform
from imagesmith.model.versions import numbers
from imagesmith.pick.reach import Reach
from imagesmith.pick.rules import Candidate, Need, Rank, oldest_proven_driver, rank
from imagesmith.report.gpus import gpus_of
from imagesmith.report.model import GridCell, Report

# What the grid says of a certified image that `pick` does not offer, by the finding's code.
_OBSTACLES = {"image-missing": "image is gone", "not-asked-for": "picked only with --matrix"}


class _Traits(NamedTuple):
    """What the grid shows of a cell, apart from its name. Many cells share one of these."""

    arch: int
    platform: str
    verdict: str
    frameworks: tuple[str, ...]
    marks: tuple[str, ...]
    note: str
    is_offered: bool  # for some host

    def as_data(self) -> dict[str, Any]:
        """Returns the fields by name, with each stored text made safe to show."""
        return self._asdict() | {
            "platform": printable(self.platform),
            "verdict": printable(self.verdict),
            "frameworks": list(map(printable, self.frameworks)),
            "note": printable(self.note),
        }


def page_data(report: Report) -> dict[str, Any]:
    """Returns the cells, the order in which `pick` offers them, and how to read a GPU's name.

    To keep the page small, `cells` and `offers` are lists, which hold positions in other lists.
    """
    traits: dict[_Traits, int] = {}
    cells = []
    frameworks: set[str] = set()
    for cell in report.cells:
        position = traits.setdefault(_traits_of(cell), len(traits))
        cells.append([printable(cell.name), position, *_details_of(cell)])
        frameworks.update(cell.frameworks)
    reaches: dict[Reach, int] = {}
    offers = {}
    for framework in ("", *sorted(frameworks)):
        offers[printable(framework)] = _offers(report.cells, framework, reaches)
    columns = {arch: gpus_of(arch) for arch in report.archs}
    return {
        "cells": cells,
        "traits": list(map(_Traits.as_data, traits)),
        "offers": offers,
        "reaches": [asdict(reach) for reach in reaches],
        "columns": columns,
        "gpus": _gpu_facts(),
    }


def _traits_of(cell: GridCell) -> _Traits:
    """Returns what the grid shows of the cell, apart from its name."""
    entry = cell.entry
    marks = []
    if entry and entry.waived:
        marks.append("waived")
    if cell.is_behind:
        marks.append("behind")
    return _Traits(
        arch=cell.arch,
        platform=entry.platform if entry else "",
        verdict=cell.verdict,
        frameworks=cell.frameworks,
        marks=tuple(marks),
        note=_note_on(cell),
        is_offered=bool(cell.reaches),
    )


def _note_on(cell: GridCell) -> str:
    """Returns a few words on what keeps an image from being offered, or on what it needs."""
    entry = cell.entry
    if cell.first_finding and cell.verdict not in ("withdrawn", "not built"):
        return cell.first_finding.code
    if entry is None or cell.verdict != "certified":
        return ""
    if entry.is_environment:
        return "an environment"
    if cell.obstacle:
        return _OBSTACLES.get(cell.obstacle.code, cell.obstacle.code)
    if entry.contents.l4t:
        return f"L4T {entry.contents.l4t}"
    floor = oldest_proven_driver(entry) or ""
    return f"driver ≥ {floor}" if numbers(floor) else floor


def _details_of(cell: GridCell) -> list[str]:
    """Returns the cell's own tags and, for an earlier build, its digest. Most have neither."""
    tags = printable(" ".join(cell.own_tags))
    if cell.is_earlier_build and cell.entry:
        return [tags, printable(cell.entry.config_digest[7:19])]
    return [tags] if tags else []


def _offers(
    cells: Sequence[GridCell], framework: str, reaches: dict[Reach, int]
) -> list[tuple[int, list[int]]]:
    """Lists the cells in the order that `pick` prefers, once for each of a cell's reaches.

    Each item is the position of a reach, and the positions of the next cells that have this reach.
    `framework` is the one that is asked for, or "". New reaches are added to `reaches`.
    """
    wanted = Contents(((framework, ""),)) if framework else Contents()
    ranks: dict[tuple[Contents, int], Rank] = {}  # shared, since looking up known bugs is slow
    ranked = []
    for position, cell in enumerate(cells):
        entry = cell.entry
        if entry is None or not cell.reaches:
            continue
        if framework and framework not in entry.contents.frameworks:
            continue
        alike = (entry.contents, entry.arch)
        if alike not in ranks:
            candidate = Candidate(entry.config_digest, {entry.arch: entry})
            ranks[alike] = rank(candidate, Need((entry.arch,), entry.platform, contents=wanted))
        for reach in cell.reaches:
            reach_rank = ranks[alike]._replace(
                uses_host_driver=not reach.by_forward_compatibility,
                certified_at=entry.created,
                config_digest=entry.config_digest,
            )
            ranked.append((reach_rank, position, reaches.setdefault(reach, len(reaches))))
    ranked.sort(reverse=True)
    offers = []
    for reach_position, group in groupby(ranked, lambda offer: offer[2]):
        offers.append((reach_position, [position for _, position, _ in group]))
    return offers


def _gpu_facts() -> dict[str, Any]:
    """Returns what the page needs to read a GPU's name as `pick --gpu` does."""
    return {
        **name_patterns(),
        "dataCentreModels": data_centre_models(),
        "jetsonArchs": list(filter(is_tegra, known_archs())),
        "armPlatform": str(ARM64),
        "usualPlatform": str(host_platform()),
    }
