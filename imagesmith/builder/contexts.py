"""Folders to build from, and which image each content has given before."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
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


def fingerprint(folder: Path, large: Mapping[str, Path], more: Sequence[str]) -> str:
    """Of all that goes into a build. A large file counts by its size and time, as for BuildKit."""
    facts: list[object] = [*more]
    for path in sorted(folder.rglob("*")):
        content = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
        facts.append((str(path.relative_to(folder)), content, path.stat().st_mode & 0o100))
    for name, path in large.items():
        facts.append((name, path.stat().st_size, path.stat().st_mtime_ns))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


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
