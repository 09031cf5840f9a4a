"""`imagesmith plan`."""

from __future__ import annotations

import gc
import json
import re
from argparse import ArgumentParser, Namespace
from typing import Any

from imagesmith import api
from imagesmith._util.text import size
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.details import (
    show_chosen,
    show_excluded,
    show_findings,
)
from imagesmith.cli.output import say, show_json, show_table

SUMMARY = "List the images that `build` would make, and why not others."
EXAMPLE = "--arch A100 --driver 535"


_MOST_JOBS = 256  # in one of GitHub's matrices
_JOB_KEYS = (
    "id",
    "framework",
    "framework_version",
    "cuda",
    "cudnn",
    "python",
    "arch",
    "platform",
    "jetpack",
    "image",
)


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `plan` to its parser."""
    parser.add_argument(
        "--format",
        **flags.choice(("github", "bake")),
        help="print the plan as a GitHub Actions matrix or a docker buildx bake file",
    )
    flags.add_images_section(parser)


def run(options: Namespace) -> int:
    """Prints the plan. Returns 1 if it has no image to build, or packages that conflict."""
    gc.disable()  # a large plan makes many objects, and next to no garbage
    try:
        plan = call_with_progress(api.plan, options)
        if options.format:
            _show_in_format(plan, options.format, options.json)
        elif options.json:
            show_json(plan)
        else:
            _show_plan(plan)
    finally:
        gc.freeze()
        gc.enable()
    return 0 if plan.cells and not plan.errors else 1


def _show_plan(plan: api.Plan) -> None:
    """Prints the images, their versions and warnings, the excluded cells, and the totals."""
    if plan.cells:
        rows = [(cell.id, _oldest_driver(cell)) for cell in plan.cells]
        show_table(("IMAGE", "OLDEST DRIVER"), rows)
    if plan.models:
        say()
        show_table(
            ("MODEL", "FROM", "COMMIT", "SIZE"), [_model_row(model) for model in plan.models]
        )
    show_chosen({cell.id: cell.chosen for cell in plan.cells})
    show_findings("Warnings for", {cell.id: cell.warnings for cell in plan.cells})
    show_findings("Error for", {error.id: error.findings for error in plan.errors})
    show_excluded(plan.excluded)
    archs_by_image: dict[str, list[str]] = {}
    for cell in plan.cells:
        archs_by_image.setdefault(cell.image, []).append(f"sm_{cell.arch}")
    if len(archs_by_image) < len(plan.cells):
        say()
        rows = [(image, ", ".join(archs)) for image, archs in archs_by_image.items()]
        show_table(("BUILT ONCE AS", "FOR"), rows)
    totals = f"{len(archs_by_image)} to build, {len(plan.excluded)} excluded"
    if plan.errors:
        totals += f", {len(plan.errors)} with errors"
    say(f"\n{totals}.")


def _model_row(model: api.PlannedModel) -> tuple[str, ...]:
    """Returns a model's folder in the image, its source, its short commit and its size."""
    total = "unknown" if model.bytes is None else size(model.bytes)
    return model.path, model.source, (model.commit or "")[:12], total


def _oldest_driver(cell: api.Cell) -> str:
    """Returns the oldest driver that runs the cell's image. For a Jetson, that is its L4T."""
    if cell.l4t:
        return f"L4T {cell.l4t}"
    return cell.driver_floor or "unknown"


def _show_in_format(plan: api.Plan, format_name: str, wants_json: bool) -> None:
    """Prints the plan as a GitHub Actions matrix or a bake file. Refuses a plan with errors."""
    if plan.errors:
        finding = plan.errors[0].findings[0]
        raise api.UnsatisfiableError(finding.message, finding.remedy, finding.code)
    if format_name == "github":
        document, indent = _github_matrix(plan), None  # GitHub takes an output in one line
    else:
        document, indent = _bake_file(plan), 2
    if wants_json:
        show_json({format_name: document})
    else:
        print(json.dumps(document, indent=indent))


def _github_matrix(plan: api.Plan) -> dict[str, Any]:
    """Returns a GitHub Actions matrix with a job for each cell. Refuses too many cells."""
    if len(plan.cells) > _MOST_JOBS:
        message = f"The plan has {len(plan.cells)} images, and GitHub takes {_MOST_JOBS}."
        raise api.InputError(message, "Choose fewer, with --only or --arch.")
    jobs = []
    for cell in plan.cells:
        job = {}
        for key in _JOB_KEYS:
            if getattr(cell, key):
                job[key] = getattr(cell, key)
        tag = cell.image.partition(":")[2]
        job["runner"] = f"sm{cell.arch}"
        job["script"] = f"{tag}/certify-sm{cell.arch}.sh"
        jobs.append(job)
    return {"include": jobs}


def _bake_file(plan: api.Plan) -> dict[str, Any]:
    """Returns a `docker buildx bake` file with a target for each image.

    The file's variable RENDERED names the folder that `render --out` wrote.
    """
    targets = {}
    for cell in plan.cells:
        name = re.sub(r"[^\w-]", "_", cell.folder)
        targets[name] = {
            "context": f"${{RENDERED}}/{cell.folder}",
            "tags": [cell.image],
            "platforms": [cell.platform],
            **_bake_inputs(cell),
        }
    return {
        "variable": {"RENDERED": {"default": "images"}},
        "group": {"default": {"targets": list(targets)}},
        "target": targets,
    }


def _bake_inputs(cell: api.Cell) -> dict[str, Any]:
    """Returns the keys of a bake target for what the cell's build is given, if anything."""
    inputs = {
        "target": cell.target,
        "args": {name: _bake_text(value) for name, value in cell.args.items()},
        "contexts": {name: _bake_text(source) for name, source in cell.contexts.items()},
        "secret": list(map(_bake_text, cell.secrets)),
        "ssh": list(map(_bake_text, cell.ssh)),
    }
    return {key: value for key, value in inputs.items() if value}


def _bake_text(text: str) -> str:
    """Escapes what bake would take for the start of a template."""
    return text.replace("${", "$${").replace("%{", "%%{")
