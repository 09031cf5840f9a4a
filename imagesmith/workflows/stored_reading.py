"""Reads a matrix's files in the way that its frozen lock was made from them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith.config.extras import Extras
from imagesmith.config.extras_files import read_extras
from imagesmith.config.first_reading import FirstReader
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages
from imagesmith.model.errors import InputError
from imagesmith.resolve.lockfile import Lock
from imagesmith.resolve.lookup import digest_of_extras
from imagesmith.workflows.lock_before_conda import without_conda

_NOTICE = (
    "The lock was made without some of the project's files or settings, and is built as it is. "
    "Run `imagesmith lock` to follow them."
)


def read_as_locked(matrix: Matrix, folder: Path, private: Sequence[Path], lock: Lock) -> Extras:
    """Returns the files as release 0.1.0 read them if the lock is from that, or else as usual."""
    if lock.environments:  # that release wrote none
        return read_extras(matrix, folder, private)
    try:
        earlier = read_extras(matrix, folder, private, FirstReader)
    except InputError:
        return read_extras(matrix, folder, private)
    if earlier.packages.conda:
        return without_conda(earlier, matrix, lock) or read_extras(matrix, folder, private)
    earlier = replace(earlier, packages=earlier.packages + Packages(notices=(_NOTICE,)))
    try:
        current = read_extras(matrix, folder, private)
    except InputError:
        if _is_made_from(lock, earlier, matrix):
            return earlier
        raise
    if replace(current.packages, notices=()) == replace(earlier.packages, notices=()):
        return current
    if _is_made_from(lock, earlier, matrix) and not _is_made_from(lock, current, matrix):
        return earlier
    return current


def _is_made_from(lock: Lock, extras: Extras, matrix: Matrix) -> bool:
    """Returns True if the lock has an entry for what `extras` ask for."""
    if extras.packages.is_empty:  # then nothing was chosen
        return bool(lock.stacks) and not lock.choices
    recorded = {choice.asked for choice in lock.choices.values()}
    alone = [[name] for name in matrix.frameworks]
    for frameworks in [[], list(matrix.frameworks), *alone]:
        for_image = extras.for_image(frameworks, bool(frameworks))[0]
        if digest_of_extras(for_image) in recorded:
            return True
    return False
