"""The steps of `export` and `import`, which carry a run across an air gap."""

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
from imagesmith.model.answers import testing as answers
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.fleet import archs_of, data_centre_archs, drivers_by_arch
from imagesmith.model.progress import Progress, Task
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.options.cells import Cells
from imagesmith.options.testing import Testing
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.system.base_image import find_image
from imagesmith.runners.interface import Options
from imagesmith.store.projects import ProjectImages, images_of
from imagesmith.store.tags import build_tag
from imagesmith.workflows.projects import project_image, project_images
from imagesmith.workflows.selection import Selection
from imagesmith.workflows.testing import options_of, results_of, with_matrix


def export(
    *,
    images: Sequence[str],
    folder: Path,
    to: str | None,
    cells: Cells,
    testing: Testing,
    engine_name: str,
    progress: Progress,
) -> answers.Exported:
    """Writes a script for each image and arch, which runs the suite on another host.

    With no `images`, it exports the matrix's. The images go beside the scripts, or to the
    repository `to`.
    """
    options = options_of(testing)
    selection = Selection(cells, engine_name, progress, "plan")
    repository = Reference.of_repository("--to", to).name if to else None
    project = None
    if images:
        options = replace(options, drivers=drivers_by_arch(selection.named_gpus))
        options = replace(options, data_centre=data_centre_archs(selection.named_gpus))
        named_archs = list(archs_of(selection.named_gpus))
        archs_by_image = {read_image(name): named_archs for name in images}
    else:
        project = _project_of(selection)
        plan = selection.plan()
        options = with_matrix(options, plan)
        archs_by_image = _archs_by_tag(plan)
    _warn_of_stored_variables(options, progress)

    exported = []
    for name, archs in archs_by_image.items():
        engine = selection.engine
        image = _find_image(selection, project, name)
        archs = archs or _archs_built_for(image, name)
        task = Task(progress, name)
        task.stage("exporting")
        requests = [make_request(engine, image, name, arch, options) for arch in archs]
        scripts = air_gap.export(
            engine, requests, folder, repository, selection.hosts_network, task.detail
        )
        for arch, script in zip(archs, scripts, strict=True):
            exported.append(answers.ExportedScript(image=name, arch=str(arch), script=script))
        task.done("exported")
    return answers.Exported(exported=tuple(exported))


def import_results(paths: Sequence[Path], engine_name: str, progress: Progress) -> answers.Imported:
    """Judges the result files that exported scripts wrote. Each path is a file or a folder.

    A file that cannot be read keeps no other from being judged. If no file can be read, the last
    error is raised.
    """
    runs, errors = [], []
    for file in _find_result_files(paths):
        try:
            runs.append(air_gap.read_result(file))
        except InputError as error:
            errors.append(error)
    if errors and not runs:
        _report_errors(errors[:-1], progress)
        raise errors[-1]
    _report_errors(errors, progress)

    network = Network.from_host(indexes=False)
    engine = connect(engine_name, network, progress)
    results = []
    for ticket, output in runs:
        task = Task(progress, f"{ticket.reference} on sm_{ticket.arch}")
        task.stage("judging")
        try:
            result = air_gap.import_result(engine, ticket, output, network)
        except HostError as error:
            result = error_result(ticket.arch, error, ticket.reference)
        task.done(result.verdict)
        results.append(result)
    unreadable = tuple(error.finding for error in errors)
    return answers.Imported(results=results_of(results), unreadable=unreadable)


def _project_of(selection: Selection) -> ProjectImages:
    """Returns the built images of the selected matrix.

    Refuses the default matrix in a folder that has built a project of its own.
    """
    images = images_of(selection.file.project(selection.matrix.name))
    if selection.file.bundled and selection.cells.matrix is None:
        built_here = project_images(None).name
        if built_here != images.name:
            message = f"This folder has built {built_here}, and has no imagesmith.yaml."
            raise InputError(message, "Give the --project or --dockerfile that the build had.")
    return images


def _archs_by_tag(plan: Plan) -> dict[str, list[int]]:
    """Returns the archs of the plan's cells, by the tag that `build` gives their image."""
    archs: dict[str, list[int]] = {}
    for cell in plan.cells:
        tag = build_tag(plan.matrix.name, cell.axes)
        archs.setdefault(tag, []).append(cell.axes.arch)
    return archs


def _warn_of_stored_variables(options: Options, progress: Progress) -> None:
    """Tells the user which variables' values will be written into the scripts, if any."""
    all_inputs = [workload.inputs for workload in options.workloads]
    all_inputs.append(options.inputs)
    names = set()
    for inputs in all_inputs:
        for name, value in inputs.variables.items():
            if value:
                names.add(name)
    if names:
        progress.notice(f"The scripts will hold the values of {some(sorted(names))}.")


def _find_image(selection: Selection, project: ProjectImages | None, name: str) -> Image:
    """Returns the project's built image of this name. With no project, may pull the image."""
    if project is None:
        return find_image(selection.engine, name, selection.progress)
    image = project_image(selection.engine, project, name)
    if image is None:
        raise InputError(f"{name} has not been built.", "Run `imagesmith build` first.")
    return image


def _archs_built_for(image: Image, name: str) -> list[int]:
    """Returns the archs that the image's labels name. Raises an InputError if they name none."""
    if image.origin and image.origin.axes.image_archs:
        return list(image.origin.axes.image_archs)
    raise InputError(f"{name} does not say which GPU it is for.", "Add --arch.")


def _find_result_files(paths: Sequence[Path]) -> list[Path]:
    """Returns the paths, with each folder replaced by the result files anywhere under it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        results = sorted(path.rglob("result-sm*.log"))
        if not results:
            remedy = "Run its certify-smNN.sh on the GPU's host."
            raise InputError(f"{path} holds no result.", remedy)
        files += results
    return files


def _report_errors(errors: Sequence[InputError], progress: Progress) -> None:
    """Shows each error and its remedy to the user, as a notice."""
    for error in errors:
        progress.notice(f"{error} {error.finding.remedy}")
