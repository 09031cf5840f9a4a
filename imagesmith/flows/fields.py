"""The fields of --json and of the API. They are a promise: add to them, and change none."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

from imagesmith.facts.archs import is_tegra
from imagesmith.facts.toolkits import paired_driver

if TYPE_CHECKING:
    from imagesmith.certify.certifier import Result
    from imagesmith.certify.entry import Entry
    from imagesmith.matrix.cell import Alternative, Axes
    from imagesmith.matrix.plan import Plan


def axes_fields(axes: "Axes") -> dict[str, Any]:
    return {
        "id": axes.id,
        "framework": axes.framework,
        "framework_version": axes.framework_version,
        "cuda": axes.cuda,
        "cudnn": axes.cudnn,
        "python": axes.python,
        "arch": str(axes.arch),
        "frameworks": dict(axes.releases),
        "image_archs": [str(arch) for arch in axes.image_archs],
        "platform": "linux/arm64" if axes.variant or is_tegra(axes.arch) else "linux/amd64",
        "jetpack": axes.variant[2:] if axes.variant.startswith("jp") else None,
    }


@cache
def _alternative(alternative: "Alternative") -> dict[str, Any]:
    return {**axes_fields(alternative.axes), "flags": alternative.flags()}


def plan(planned: "Plan") -> dict[str, Any]:
    return {
        "matrix": planned.matrix.name,
        "cells": [
            {
                **axes_fields(cell.axes),
                "driver_floor": cell.driver_floor,
                "driver_for_ptx": paired_driver(cell.axes.cuda),
                "warnings": [vars(finding) for finding in cell.warnings],
            }
            for cell in planned.cells
        ],
        "excluded": [
            {
                **axes_fields(out.axes),
                "reasons": [vars(finding) for finding in out.reasons],
                "alternative": out.alternative and _alternative(out.alternative),
            }
            for out in planned.excluded
        ],
    }


def outcome(results: Sequence["Result"], planned: "Plan | None" = None) -> dict[str, Any]:
    excluded = {"excluded": plan(planned)["excluded"]} if planned else {}
    return {"results": list(map(_result, results)), **excluded}


def _result(outcome: "Result") -> dict[str, Any]:
    from imagesmith.advice.mending import better_build  # slow to import

    return {
        "cell": outcome.cell,
        "image": outcome.image,
        "image_id": outcome.image_id,
        "arch": str(outcome.arch),
        "verdict": outcome.verdict,
        "certified_tags": outcome.certified_tags,
        "driver_floor": outcome.driver_floor,
        "gpu": outcome.gpu and outcome.gpu.model_dump(),
        "seconds": outcome.seconds,
        "certificate": outcome.certificate and str(outcome.certificate),
        "log": outcome.log and str(outcome.log),
        "findings": [asdict(finding) for finding in outcome.findings],
        "checks": [asdict(check) for check in outcome.checks],
        "build": better_build(outcome),
        "ran_on": outcome.ran_on and outcome.ran_on.model_dump(),
        "reused": outcome.ran_at is not None,
    }


def entry(entry: "Entry") -> dict[str, Any]:
    return {
        "name": entry.name,
        "arch": str(entry.arch),
        "verdict": entry.verdict,
        "created": entry.created.isoformat(),
        "config_digest": entry.config_digest,
        "platform": entry.platform,
        "l4t": entry.l4t,
        "matrix": entry.matrix,
        "frameworks": {
            n: {"version": v, "cuda": cuda} for n, (v, cuda) in entry.frameworks.items()
        },
        "python": entry.python,
        "driver_floor": entry.driver_floor,
        "gpu": entry.gpu,
        "driver": entry.driver,
        "waived": entry.waived,
        "certificate": entry.path and str(entry.path),
    }
