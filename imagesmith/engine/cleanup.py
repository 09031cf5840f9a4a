"""Records what must be undone in an engine if this process dies before it does so itself."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import imagesmith
from imagesmith._util import scratch

_STARTING = threading.Lock()


@dataclass(frozen=True)
class CleanupTask:
    """A container or a tag to remove, or a builder to stop, if this process dies."""

    engine: str
    store: str  # tells one engine of that name from another
    kind: Literal["container", "builder", "tag"]
    name: str  # of the container or the tag, or the builder's pid
    image_id: str = ""  # a tag is removed only while it names this image


def register_cleanup(task: CleanupTask) -> Callable[[], None]:
    """Stores a task to be done if this process dies. Returns a function that cancels the task.

    On a full disk, the task is not stored.
    """
    try:
        path = scratch.process_folder() / f"{os.urandom(6).hex()}{scratch.CLEANUP_TASK}"
        with _STARTING:  # or two threads would each start one
            _start_cleanup_process(path.parent)
        path.write_text(json.dumps(asdict(task)))
    except OSError:
        return lambda: None
    return partial(path.unlink, missing_ok=True)


def tasks_in(folder: Path) -> Iterator[tuple[CleanupTask, Path]]:
    """Yields each cleanup task in a process's folder, with its file. Deletes damaged files."""
    for path in folder.glob(f"*{scratch.CLEANUP_TASK}"):
        try:
            task = CleanupTask(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            path.unlink(missing_ok=True)
        else:
            yield task, path


@cache
def _start_cleanup_process(folder: Path) -> subprocess.Popen[bytes]:
    """Starts, once, the process that does the tasks in `folder` after this process has ended.

    It notices the end when its stdin closes. It has its own session, so Ctrl-C does not reach it.
    """
    import_paths = [str(Path(imagesmith.__file__).parents[1]), *filter(None, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "imagesmith.engine.cleanup_process", folder],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(import_paths)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
