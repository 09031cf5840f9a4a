"""What the commands that read the store share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from imagesmith._util.text import some
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.model.verdict import CheckResult
from imagesmith.options import arguments
from imagesmith.options.arguments import File
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, read_ledger


def open_ledger(progress: Progress) -> Ledger:
    ledger = read_ledger()
    warn_of_damage(ledger.damaged, progress)
    return ledger


def warn_of_damage(files: Sequence[Path], progress: Progress) -> None:
    if files:
        names = some(map(str, files), 2)
        progress.notice(f"Skipped, as damaged or written by a newer imagesmith: {names}.")


def certificate_of(entry: Entry) -> answers.Certificate:
    contents = entry.contents
    frameworks = {
        name: answers.LoadedFramework(version=version, cuda=contents.cuda_of(name))
        for name, version in contents.releases
    }
    return answers.Certificate(
        name=entry.name,
        arch=str(entry.arch),
        verdict=entry.verdict,
        created=entry.created,
        config_digest=entry.config_digest,
        platform=entry.platform,
        l4t=contents.l4t,
        matrix=entry.matrix,
        frameworks=frameworks,
        python=contents.python or None,
        driver_floor=entry.driver_floor,
        gpu=entry.gpu,
        driver=entry.driver,
        own_driver=entry.own_driver,
        waived=entry.waived,
        certificate=entry.path,
        environment=entry.is_environment,
    )


def matrix_name(file_or_name: File | None) -> str:
    """Returns the name in a matrix's file. A word that is no file is taken for that name itself."""
    from imagesmith.config.matrix_file import find_matrix, load_matrix  # slow to import

    word = arguments.word("matrix", file_or_name) if file_or_name else None
    try:
        file = find_matrix(word)
    except InputError:
        if word and not word.endswith((".yaml", ".yml")) and "/" not in word:
            return word
        raise
    return load_matrix(file.path).name


def checks_of(checks: Iterable[CheckResult]) -> tuple[answers.Check, ...]:
    return tuple(answers.Check(**vars(check)) for check in checks)
