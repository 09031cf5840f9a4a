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
    engine: str
    store: str  # tells one engine of that name from another
    kind: Literal["container", "builder", "tag"]
    name: str
    image_id: str = ""  # of a tag


def register_cleanup(task: CleanupTask) -> Callable[[], None]:
    """Returns what to call once the task is done. On a full disk, it is not registered."""
    try:
        path = scratch.process_folder() / f"{os.urandom(6).hex()}{scratch.CLEANUP_TASK}"
        with _STARTING:  # or two threads would each start one
            _start_cleanup_process(path.parent)
        path.write_text(json.dumps(asdict(task)))
    except OSError:
        return lambda: None
    return partial(path.unlink, missing_ok=True)


def tasks_in(folder: Path) -> Iterator[tuple[CleanupTask, Path]]:
    for path in folder.glob(f"*{scratch.CLEANUP_TASK}"):
        try:
            task = CleanupTask(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            path.unlink(missing_ok=True)
        else:
            yield task, path


@cache
def _start_cleanup_process(folder: Path) -> subprocess.Popen[bytes]:
    """Its stdin closes as this process ends. In a session of its own, no Ctrl-C reaches it."""
    places = [str(Path(imagesmith.__file__).parents[1]), *filter(None, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "imagesmith.engine.cleanup_process", folder],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(places)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
