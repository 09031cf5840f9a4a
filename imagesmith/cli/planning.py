"""The commands that build nothing: plan, lock, render, wheelhouse and schema."""

import argparse
import gc
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from imagesmith.cli import as_json, for_ci, tables
from imagesmith.cli.arguments import request
from imagesmith.cli.display import Display
from imagesmith.errors import ImagesmithError
from imagesmith.flows import fields
from imagesmith.flows.requests import Cells
from imagesmith.flows.selection import Selection
from imagesmith.matrix.cell import Cell
from imagesmith.matrix.model import json_schema
from imagesmith.matrix.plan import Plan

if TYPE_CHECKING:
    from imagesmith.matrix.locker import Pins

Step = Callable[[Selection, Plan, Cell, "Pins"], dict[str, Any]]


def schema(options: argparse.Namespace) -> int:
    if options.json:
        as_json.show({"json_schema": json_schema()})
    else:
        print(json.dumps(json_schema(), indent=2))
    return 0


def plan(options: argparse.Namespace) -> int:
    gc.disable()  # a large plan makes many objects, and next to no garbage
    try:
        with Display() as display:
            planned = Selection(request(Cells, options), display, "plan").plan()
        if options.format in ("github", "bake"):
            exported = getattr(for_ci, options.format)(planned)
            if options.json:
                as_json.show({options.format: exported})
            else:  # GitHub takes an output in one line
                print(json.dumps(exported, indent=2 if options.format == "bake" else None))
        elif options.json:
            as_json.show(fields.plan(planned))
        else:
            tables.show_plan(planned)
    finally:
        gc.freeze()
        gc.enable()
    return 0 if planned.cells else 1


def lock(options: argparse.Namespace) -> int:
    return _for_each_cell(options, lambda *step: {"packages": len(step[3].stack.packages)})


def render(options: argparse.Namespace) -> int:
    from imagesmith.build.render import render_folder

    def step(selection: Selection, planned: Plan, cell: Cell, pins: "Pins") -> dict[str, Any]:
        folder = options.out / cell.axes.image
        render_folder(folder, cell, pins, planned, options.wheelhouse)
        return {"folder": str(folder)}

    return _for_each_cell(options, step)


def wheelhouse(options: argparse.Namespace) -> int:
    from imagesmith.matrix.wheelhouse import fill

    def step(selection: Selection, planned: Plan, cell: Cell, pins: "Pins") -> dict[str, Any]:
        selection.progress.stage(cell.id, "downloading")
        downloaded = 0
        for stack in filter(None, (pins.stack, pins.build)):
            for name in fill(options.out, stack, pins.python, selection.network):
                selection.progress.detail(cell.id, name)
                downloaded += 1
        return {"folder": str(options.out), "downloaded": downloaded}

    return _for_each_cell(options, step)


def _for_each_cell(options: argparse.Namespace, step: Step) -> int:
    """Locks each cell and takes the step. One that fails stops no other."""
    done: list[dict[str, Any]] = []
    errors: dict[str, ImagesmithError] = {}
    with Display() as display:
        selection = Selection(request(Cells, options), display)
        planned = selection.plan()
        locker = selection.locker(planned)
        for cell in planned.cells:
            display.stage(cell.id, "locking")
            try:
                done.append({"id": cell.id, **step(selection, planned, cell, locker.pin(cell))})
            except ImagesmithError as error:
                errors[cell.id] = error
            display.done(cell.id, "error" if cell.id in errors else "done")
    if options.json:
        failed = [{"id": name, "findings": [asdict(e.finding)]} for name, e in errors.items()]
        excluded = fields.plan(planned)["excluded"]
        as_json.show(
            {"lock": str(locker.path), "cells": done, "errors": failed, "excluded": excluded}
        )
    else:
        findings = {name: [error.finding] for name, error in errors.items()}
        tables.show_steps(planned, done, findings, locker.path)
    return max((error.exit_code for error in errors.values()), default=0 if done else 1)
