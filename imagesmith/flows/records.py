"""What the jobs that read the record have in common."""

from imagesmith.certify.ledger import Ledger
from imagesmith.errors import InputError
from imagesmith.progress import Progress
from imagesmith.text import some


def warn_of_damage(ledger: Ledger, progress: Progress) -> None:
    if ledger.damaged:
        progress.notice(
            f"Left out, as damaged or of a newer imagesmith: {some(map(str, ledger.damaged), 2)}."
        )


def matrix_name(file_or_name: str | None) -> str:
    """The name in a matrix's file. A word that is no file is taken for that name itself."""
    from imagesmith.matrix.load import find_matrix, load_matrix

    try:
        file = find_matrix(file_or_name)
    except InputError:
        if (
            file_or_name
            and not file_or_name.endswith((".yaml", ".yml"))
            and "/" not in file_or_name
        ):
            return file_or_name
        raise
    return load_matrix(file.path).name
