"""The steps of `report`."""

from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith.model.answers import certificates as answers
from imagesmith.model.errors import InputError
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.options.picking import CertificateSources
from imagesmith.report.audit_page import AUDIT_PAGE
from imagesmith.report.cells import CellReader
from imagesmith.report.folder import write_report
from imagesmith.report.model import Report
from imagesmith.workflows.listing import survey_sources
from imagesmith.workflows.local_images import LocalImages
from imagesmith.workflows.run_commands import RunCommands
from imagesmith.workflows.store import open_ledger, warn_of_damage

if TYPE_CHECKING:
    from imagesmith.resolve.cell import Plan


def make_report(
    folder: Path, sources: CertificateSources, engine_name: str, progress: Progress
) -> answers.Report:
    """Writes the certificates into the folder, as HTML pages and a Markdown summary."""
    ledger = open_ledger(progress).with_environments()
    published, project = survey_sources(ledger, sources, (), progress)
    local_images = LocalImages(ledger, engine_name, progress)
    run_commands = RunCommands(local_images, engine_name)
    reader = CellReader(ledger, published, project, local_images.has, run_commands.of)
    report = Report(f"{project.name if project else 'CUDA'} images")
    if project and sources.matrix and (plan := _plan_for_any_host(sources.matrix)):
        reader.add_plan(plan, project.name)
    report.damaged = [path.name for path in ledger.damaged]
    report.has_audit = (folder / AUDIT_PAGE).exists()
    index_page, summary_file = write_report(report, reader, folder)
    warn_of_damage(reader.damaged, progress)
    return answers.Report(page=index_page, summary=summary_file, counts=report.counts)


def _plan_for_any_host(file_or_name: str) -> "Plan | None":
    """Plans the matrix with no engine and no network. Returns None if its cells depend on those.

    They do if the matrix names no arch, if its base chooses the Python, or if its packages choose
    the cells. The report then shows only the cells that were built.
    """
    from imagesmith.config.extras_files import read_extras  # these are slow to import
    from imagesmith.config.matrix_file import find_matrix, load_matrix
    from imagesmith.plan.base_image import assume_base
    from imagesmith.resolve.lockfile import LockFile
    from imagesmith.resolve.resolver import make_plan

    try:
        path = find_matrix(file_or_name).path
    except InputError:
        return None
    matrix = load_matrix(path)
    if not matrix.arch or (matrix.base and "auto" in matrix.python):
        return None
    base = assume_base(matrix.base, matrix.platform or host_platform())
    extras = read_extras(matrix, path.parent)
    if not extras.packages.is_empty:
        lock_file = LockFile(path.with_suffix(".lock"))
        if not matrix.frameworks or lock_file.lock.choices:
            return None
    return make_plan(matrix, base, own=extras)
