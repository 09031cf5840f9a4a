"""Folders to build from, and which image each content has given before."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from imagesmith._util import paths


@contextmanager
def claimed() -> Iterator[Path]:
    """A folder that nobody else uses. The same paths recur, so BuildKit is sent only changes."""
    for number in count():
        folder = paths.cache_dir() / f"contexts/imagesmith-{number}"
        try:
            held = FileLock(f"{folder}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            shutil.rmtree(folder, ignore_errors=True)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        return


def remember(key: str, image_id: str) -> None:
    paths.write_atomically(paths.cache_dir() / "built" / key, image_id)


def remembered() -> set[str]:
    """The ids of all that was built here."""
    return set(
        filter(None, (recall(path.name) for path in (paths.cache_dir() / "built").glob("*")))
    )


def recall(key: str) -> str | None:
    path = paths.cache_dir() / "built" / key
    known = path.read_text(errors="replace") if path.is_file() else ""
    return known if re.fullmatch("sha256:[0-9a-f]{64}", known) else None
