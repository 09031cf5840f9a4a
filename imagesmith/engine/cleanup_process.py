"""A process that waits for its parent to end, and then does the cleanup tasks that it left."""

import sys
import time
from pathlib import Path


def main(folder: Path) -> None:
    """Waits until stdin closes, and then does the cleanup tasks in the parent's `folder`."""
    sys.stdin.buffer.read()
    if not folder.exists():
        return
    time.sleep(1)  # for a request to the engine that was on its way

    from imagesmith._util import scratch
    from imagesmith._util.network import Network
    from imagesmith.engine.cleanup import tasks_in
    from imagesmith.engine.connect import connect
    from imagesmith.model.progress import Progress

    engines = {task.engine for task, _ in tasks_in(folder)}
    list(scratch.abandoned())  # this clears the folders of dead processes
    for name in engines:
        connect(name, Network(), Progress(), may_download=False)  # connecting does the tasks


if __name__ == "__main__":
    main(Path(sys.argv[1]))
