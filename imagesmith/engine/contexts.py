"""Hands out folders to build from, and remembers which image each build's inputs gave."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from imagesmith._util import disk_cache, paths

_MOST_VERSIONS = 500_000  # to remember for one folder


@contextmanager
def claimed(contents: Mapping[str, str] | None = None) -> Iterator[Path]:
    """Yields the path for a folder to build from, which no other build uses meanwhile.

    The same paths recur, so that BuildKit is sent only what has changed. For each file that keeps
    an old time, `contents` maps its name, size and time to a digest of its content.
    """
    for number in count():
        slot = f"contexts/imagesmith-{number}"
        try:
            held_lock = FileLock(f"{paths.cache_dir() / slot}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with held_lock:
            parent = paths.cache_dir() / slot
            shutil.rmtree(parent, ignore_errors=True)
            try:
                parent.mkdir()
                yield parent / _folder_name(slot, contents or {})
            finally:
                shutil.rmtree(parent, ignore_errors=True)
        return


def _folder_name(slot: str, contents: Mapping[str, str]) -> str:
    """Returns the name under which BuildKit has no outdated copy of any of these files.

    BuildKit keeps a copy of each folder by its name, and takes a file with the same size and
    time for unchanged. If other content was ever sent like that, the folder gets a new name.
    """
    folder_name, sent = json.loads(disk_cache.load(f"{slot}.json") or b'["", {}]')
    is_outdated = any(sent.get(key, content) != content for key, content in contents.items())
    if is_outdated or not folder_name or len(sent) > _MOST_VERSIONS:
        folder_name, sent = f"imagesmith-{os.urandom(8).hex()}", {}
    (paths.cache_dir() / f"{slot}.json").unlink(missing_ok=True)  # in case no new one fits
    disk_cache.store(f"{slot}.json", json.dumps([folder_name, {**sent, **contents}]).encode())
    return str(folder_name)


def remember(key: str, image_id: str) -> None:
    """Records the id of the image that was built from the inputs with this key."""
    paths.write_atomically(paths.cache_dir() / "built" / key, image_id)


def remembered() -> set[str]:
    """Returns the ids of all images that are recorded as built on this host."""
    image_ids = set()
    for path in (paths.cache_dir() / "built").glob("*"):
        if image_id := recall(path.name):
            image_ids.add(image_id)
    return image_ids


def recall(key: str) -> str | None:
    """Returns the id of the image that was built from the inputs with this key, or None."""
    path = paths.cache_dir() / "built" / key
    if not path.is_file():
        return None
    image_id = path.read_text(errors="replace")
    return image_id if re.fullmatch("sha256:[0-9a-f]{64}", image_id) else None
