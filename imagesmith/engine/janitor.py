"""A process that waits for its parent to end, and then does the chores that it left."""

import sys
import time
from pathlib import Path


def main(folder: Path) -> None:
    sys.stdin.buffer.read()
    if not folder.exists():
        return
    time.sleep(1)  # for a request to the engine that was on its way

    from imagesmith import runs
    from imagesmith.engine.chores import chores_in
    from imagesmith.engine.connect import connect
    from imagesmith.network import Network
    from imagesmith.progress import Progress

    engines = {chore.engine for chore, _ in chores_in(folder)}
    list(runs.abandoned())
    for name in engines:
        connect(name, Network(), Progress(), may_download=False)  # which does them


if __name__ == "__main__":
    main(Path(sys.argv[1]))
