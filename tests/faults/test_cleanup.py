"""Races in the cleanup after a process that has died."""

import time
from concurrent.futures import ThreadPoolExecutor

from imagesmith._util import paths, scratch
from imagesmith.engine import cleanup


def test_threads_start_one_cleanup_process(own_record, monkeypatch):
    started = []
    monkeypatch.setattr(
        cleanup.subprocess, "Popen", lambda *_, **__: started.append(time.sleep(0.1))
    )
    task = cleanup.CleanupTask("docker", "store", "container", "name")
    with ThreadPoolExecutor(4) as pool:
        for done in list(pool.map(cleanup.register_cleanup, [task] * 4)):
            done()
    assert len(started) == 1


def test_a_folder_that_another_process_has_cleared_leaves_no_lock(own_record, monkeypatch):
    (runs := paths.cache_dir() / "runs").mkdir(parents=True)
    monkeypatch.setattr(scratch, "_process_folders", lambda: [runs / "1-0123456789ab"])
    list(scratch.abandoned())
    assert list(runs.iterdir()) == []
