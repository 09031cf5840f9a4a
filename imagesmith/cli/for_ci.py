"""A plan in the forms that GitHub Actions and `docker buildx bake` read."""

import re
from typing import Any

from imagesmith import naming
from imagesmith.errors import InputError
from imagesmith.flows.fields import axes_fields
from imagesmith.matrix.plan import Plan

_MOST_JOBS = 256  # in one of GitHub's matrices


def github(plan: Plan) -> dict[str, Any]:
    if len(plan.cells) > _MOST_JOBS:
        message = f"The plan has {len(plan.cells)} cells, and GitHub takes {_MOST_JOBS}."
        raise InputError(message, "Choose fewer, with --only or --arch.")
    rows = []
    for cell in plan.cells:
        fields = {k: v for k, v in axes_fields(cell.axes).items() if isinstance(v, str)}
        tag = naming.build_tag(plan.matrix.name, cell.axes)
        script = f"{naming.folder_of(tag)}/certify-sm{cell.axes.arch}.sh"
        rows.append({**fields, "image": tag, "runner": f"sm{cell.axes.arch}", "script": script})
    return {"include": rows}


def bake(plan: Plan) -> dict[str, Any]:
    """For the folders that `render --out` writes, which the variable RENDERED names."""
    targets = {
        re.sub(r"[^\w-]", "_", cell.axes.image): {
            "context": f"${{RENDERED}}/{cell.axes.image}",
            "tags": [naming.build_tag(plan.matrix.name, cell.axes)],
            "platforms": [str((cell.base or plan.base).platform)],
        }
        for cell in plan.cells
    }
    return {
        "variable": {"RENDERED": {"default": "images"}},
        "group": {"default": {"targets": list(targets)}},
        "target": targets,
    }
