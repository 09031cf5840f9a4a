"""The commands that carry a run across an air gap: export and import."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

from imagesmith import naming
from imagesmith.build.base import find_image
from imagesmith.certify.certifier import Certifier, Result
from imagesmith.cli import as_json, tables
from imagesmith.cli.arguments import request
from imagesmith.cli.display import Display
from imagesmith.cli.outcomes import exit_code, show_outcomes
from imagesmith.engine.connect import connect
from imagesmith.engine.gpus import Host
from imagesmith.errors import HostError, InputError
from imagesmith.facts.archs import parse_arch
from imagesmith.fleet import air_gap
from imagesmith.flows.certifying import options_of
from imagesmith.flows.flags import read_flag, read_image
from imagesmith.flows.requests import Cells, Testing
from imagesmith.flows.selection import Selection
from imagesmith.network import Network
from imagesmith.registry.reference import Reference


def export(options: argparse.Namespace) -> int:
    repository = Reference.of_repository("--to", options.to).name if options.to else None
    certifying, exported = options_of(request(Testing, options)), []
    with Display() as display:
        selection = Selection(request(Cells, options), display)
        certifier = Certifier(selection.engine, Host(), certifying)
        for name, archs in _chosen(selection, options.images).items():
            image = find_image(selection.engine, name, display) if options.images else None
            if not (image := image or selection.engine.image(name)):
                raise InputError(f"{name} has not been built.", "Run `imagesmith build` first.")
            _, axes = naming.read_labels(image.labels) or (None, None)
            if not (archs := archs or list(axes.image_archs if axes else ())):
                raise InputError(f"{name} names no arch.", "Add --arch.")
            display.stage(name, "exporting")
            where = (options.out, repository, selection.network, partial(display.detail, name))
            scripts = air_gap.export(certifier, image, name, archs, *where)
            exported += [
                {"image": name, "arch": str(arch), "script": str(script)}
                for arch, script in zip(archs, scripts, strict=True)
            ]
            display.done(name, "exported")
    if options.json:
        as_json.show({"exported": exported})
    elif exported:
        tables.say("Take each script's folder to a host with that GPU, and run it with bash:")
        tables.say("\n".join(f"  {each['script']}" for each in exported))
    else:
        tables.say("No cell was chosen.")
    return 0 if exported else 1


def _chosen(selection: Selection, named: list[str]) -> dict[str, list[int]]:
    if named:
        archs = list(read_flag("arch", parse_arch, selection.cells.arch))
        return dict.fromkeys(map(read_image, named), archs)
    plan, images = selection.plan(), defaultdict(list)
    for cell in plan.cells:
        images[naming.build_tag(plan.matrix.name, cell.axes)].append(cell.axes.arch)
    return images


def import_(options: argparse.Namespace) -> int:
    files = [file for path in options.results for file in _results_in(path)]
    read, results = [], []
    with Display() as display:
        for file in files:
            try:
                read.append(air_gap.read_result(file))
            except InputError as error:  # it keeps no other from being judged
                if file == files[-1] and not read:
                    raise
                display.notice(f"{error} {error.finding.remedy}")
        network = Network.from_host(indexes=False)
        engine = connect(options.engine, network, display)
        for ticket, output in read:
            task = f"{ticket.reference} on sm_{ticket.arch}"
            display.stage(task, "judging")
            try:
                results.append(air_gap.take_in(engine, ticket, output, network))
            except HostError as error:
                results.append(
                    Result(ticket.arch, "error", (error.finding,), image=ticket.reference)
                )
            display.done(task, results[-1].verdict)
    show_outcomes(options, results, None)
    return exit_code(results, require_certified=True) or (2 if len(read) < len(files) else 0)


def _results_in(path: Path) -> list[Path]:
    found = sorted(path.rglob("result-sm*.log")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"{path} holds no result.", "Run its certify-smNN.sh on the GPU's host.")
    return found
