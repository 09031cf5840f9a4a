"""`export` and `import`: the commands that carry a run across an air gap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.certify import air_gap
from imagesmith.certify.certifier import make_request
from imagesmith.certify.result import error_result
from imagesmith.config.flags import read_image
from imagesmith.engine.connect import connect
from imagesmith.model import answers
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.progress import Progress, Task
from imagesmith.oci.reference import Reference
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.cells import Cells
from imagesmith.options.groups import read
from imagesmith.options.testing import Testing
from imagesmith.resolve.system.base_image import find_image
from imagesmith.store.projects import ProjectImages, images_of
from imagesmith.store.tags import build_tag
from imagesmith.workflows.projects import project_image, project_images
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of, results_of, with_matrix


@command
def export(
    images: Words = None,
    *,
    out: File,
    to: str | None = None,
    matrix: File | None = None,
    arch: Words = None,
    fleet: File | None = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    combine: Words = None,
    platform: str | None = None,
    jetpack: Words = None,
    wheel: Files = None,
    from_source: bool = False,
    project: File | None = None,
    extra: Words = None,
    group: Words = None,
    dockerfile: File | None = None,
    wheelhouse: File | None = None,
    strict: bool = False,
    waive: Words = None,
    checks: Files = None,
    timeout: int = Testing.timeout,
    entrypoint: str = "auto",
    deep: bool = False,
    workload: Words = None,
    exercise: str | None = None,
    env: Words = None,
    mount: Words = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Exported:
    """Writes what another host needs to run the suite. The default images are the matrix's."""
    options = options_of(read(Testing, locals()))
    selection = Selection(
        read(Cells, locals()), engine_name(engine), progress or Progress(), "plan"
    )
    folder, named = arguments.file("out", out), arguments.words("images", images)
    repository = Reference.of_repository("--to", to).name if to else None
    own_images = None
    if named:
        options = replace(options, drivers=drivers_by_arch(selection.named_gpus))
    else:
        own_images = _images_of(selection)
        options = with_matrix(options, selection.plan())
    given = (options.inputs, *(each.inputs for each in options.workloads))
    if names := sorted({name for each in given for name, value in each.variables.items() if value}):
        selection.progress.notice(f"The scripts will hold the values of {some(names)}.")
    exported = []
    for name, archs in _chosen(selection, named).items():
        local, task = selection.engine, Task(selection.progress, name)
        if own_images:
            image = project_image(local, own_images, name)
        else:
            image = find_image(local, name, task.progress)
        if image is None:
            raise InputError(f"{name} has not been built.", "Run `imagesmith build` first.")
        if not archs and image.origin:
            archs = list(image.origin.axes.image_archs)
        if not archs:
            raise InputError(f"{name} does not say which GPU it is for.", "Add --arch.")
        task.stage("exporting")
        requests = [make_request(local, image, name, each, options) for each in archs]
        scripts = air_gap.export(
            local, requests, folder, repository, selection.hosts_network, task.detail
        )
        for each, script in zip(archs, scripts, strict=True):
            exported.append(answers.ExportedScript(image=name, arch=str(each), script=script))
        task.done("exported")
    return answers.Exported(exported=tuple(exported))


@command
def import_(
    results: Files,
    *,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Imported:
    """Judges the results that another host wrote. Each of `results` is a file or a folder."""
    progress = progress or Progress()
    readable, errors = [], []
    for path in arguments.files("results", results):
        for file in _results_in(path):
            try:
                readable.append(air_gap.read_result(file))
            except InputError as error:  # it keeps no other from being judged
                errors.append(error)
    for error_seen in errors if readable else errors[:-1]:
        progress.notice(f"{error_seen} {error_seen.finding.remedy}")
    if errors and not readable:
        raise errors[-1]

    network = Network.from_host(indexes=False)
    local = connect(engine_name(engine), network, progress)
    judged = []
    for ticket, output in readable:
        task = Task(progress, f"{ticket.reference} on sm_{ticket.arch}")
        task.stage("judging")
        try:
            judged.append(air_gap.import_result(local, ticket, output, network))
        except HostError as error:
            judged.append(error_result(ticket.arch, error, ticket.reference))
        task.done(judged[-1].verdict)
    return answers.Imported(
        results=results_of(judged), unreadable=tuple(each.finding for each in errors)
    )


def _images_of(selection: Selection) -> ProjectImages:
    """Refuses the default matrix in a folder that has built a project of its own."""
    images = images_of(selection.file.project(selection.matrix.name))
    if selection.file.bundled and selection.cells.matrix is None:
        built_here = project_images(None).name
        if built_here != images.name:
            message = f"This folder has built {built_here}, and has no imagesmith.yaml."
            raise InputError(message, "Give the --project or --dockerfile that the build had.")
    return images


def _chosen(selection: Selection, named: Sequence[str]) -> dict[str, list[int]]:
    """Returns the archs that are asked for, by image."""
    if named:
        return {read_image(name): list(archs_of(selection.named_gpus)) for name in named}
    plan, images = selection.plan(), defaultdict(list)
    for cell in plan.cells:
        images[build_tag(plan.matrix.name, cell.axes)].append(cell.axes.arch)
    return images


def _results_in(path: Path) -> list[Path]:
    found = sorted(path.rglob("result-sm*.log")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"{path} holds no result.", "Run its certify-smNN.sh on the GPU's host.")
    return found
