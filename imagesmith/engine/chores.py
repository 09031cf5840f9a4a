"""Notes of what is left to undo in an engine, should this process die before it has done so."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from imagesmith import runs


@dataclass(frozen=True)
class Chore:
    engine: str
    store: str  # tells one engine of that name from another
    kind: Literal["container", "builder", "tag"]
    name: str
    image_id: str = ""  # of a tag


def note(chore: Chore) -> Callable[[], None]:
    """Returns what to call once it is done. A full disk only costs the note."""
    try:
        path = runs.own_folder() / f"{os.urandom(6).hex()}{runs.CHORE}"
        _janitor(path.parent)
        path.write_text(json.dumps(asdict(chore)))
    except OSError:
        return lambda: None
    return partial(path.unlink, missing_ok=True)


def chores_in(folder: Path) -> Iterator[tuple[Chore, Path]]:
    for path in folder.glob(f"*{runs.CHORE}"):
        try:
            chore = Chore(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            path.unlink(missing_ok=True)
        else:
            yield chore, path


@cache
def _janitor(folder: Path) -> subprocess.Popen[bytes]:
    """Its stdin closes as this process ends. In a session of its own, no Ctrl-C reaches it."""
    places = [str(Path(runs.__file__).parents[1]), *filter(None, sys.path)]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "imagesmith.engine.janitor", folder],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(places)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
