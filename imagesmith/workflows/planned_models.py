"""Describes a matrix's models for `plan`, which downloads no file and writes no lock."""

from imagesmith.model.answers import planning as answers
from imagesmith.model.errors import HostError
from imagesmith.workflows.selection import Selection


def planned_models(selection: Selection) -> tuple[answers.PlannedModel, ...]:
    """Returns each model with the files that a build would take. It does without the hub."""
    if not selection.matrix.models:
        return ()
    from imagesmith.resolve.models.locking import ModelLock  # these are slow to import
    from imagesmith.resolve.session import Session

    wheelhouse, progress = selection.cells.wheelhouse, selection.progress
    lock = ModelLock(Session(selection.lock, selection.network, wheelhouse, progress=progress))
    models = []
    for model in selection.own.application.models:
        try:
            commit, sizes = lock.look_up(model)
        except HostError as error:
            progress.notice(f"{error.finding.message} {error.finding.remedy}")
            commit, sizes = None, {}
        planned = answers.PlannedModel(
            path=model.target,
            source=model.source,
            commit=commit,
            files=tuple(sizes),
            bytes=sum(sizes.values()) if sizes else None,
        )
        models.append(planned)
    return tuple(models)
