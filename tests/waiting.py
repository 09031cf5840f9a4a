import subprocess
import time
from contextlib import contextmanager


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)
    return found


@contextmanager
def busy(command):
    """Runs five of it. Each has a session of its own, as the scheduler shares a core by those."""
    hogs = [subprocess.Popen(command, start_new_session=True) for _ in range(5)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
