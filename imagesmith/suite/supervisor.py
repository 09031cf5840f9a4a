"""Runs a job inside the container, and prints raw events for the host to judge.

Each event is one line of stdout: the job's token, then JSON.
"""

import itertools
import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional, Tuple

from imagesmith.suite import environment, finder, harvest, switches
from imagesmith.suite.child import Child
from imagesmith.suite.load_check import check_loading
from imagesmith.suite.selection import checks_of

Event = Dict[str, Any]

MOST_HANGS = 3  # in one lane; then the rest of it is left unrun


class Supervisor:
    def __init__(self, launcher: str, job: Dict[str, Any]) -> None:
        self._launcher, self._job = launcher, job
        self._python = sys.executable
        self._libraries: List[str] = []
        self._printing = threading.Lock()
        self._numbers = itertools.count()

    def emit(self, event: Event) -> None:
        line = f"\n{self._job['token']} {json.dumps(event)}\n".encode()
        with self._printing:
            while line:
                line = line[os.write(1, line) :]

    def run(self) -> None:
        job, began = self._job, time.monotonic()
        self.emit({"event": "hello"})
        environment.make_habitable(job["scratch"])
        hides_gpus = environment.hides_gpus()
        frameworks = self._survey_image(hides_gpus)
        if os.path.isdir(job["driver_folder"]):
            environment.add_library_folder(job["driver_folder"])
            environment.register_libraries(job["driver_folder"])
        if job.get("find_arch"):
            self._find_gpu()
        if not job["gpu"]:
            for framework in frameworks:
                self._process(framework, [], jit=False)
            self._load_all(frameworks)
        elif self._reach_gpu():
            if not hides_gpus:
                os.environ["CUDA_VISIBLE_DEVICES"] = job["gpu"]
            self._test_all(frameworks)
        self.emit({"event": "goodbye", "seconds": round(time.monotonic() - began, 2)})

    def _survey_image(self, hides_gpus: bool) -> List[str]:
        """Chooses the Python, reports what the image has, and returns the frameworks to test."""
        plugins = self._job["plugins"]
        modules = {name: plugin["module"] for name, plugin in plugins.items()}
        pythons = environment.find_pythons(self._job["python"], modules)
        frameworks = {}  # by Python, the file of each
        for python, found in pythons.items():
            frameworks[python] = {
                name: file for name, file in (found or {}).items() if not plugins[name]["framework"]
            }
        self._python = next((path for path in pythons if frameworks[path]), next(iter(pythons)))
        tested = frameworks[self._python]
        if self._job["only"]:
            tested = {name: file for name, file in tested.items() if name in self._job["only"]}
        installed = pythons[self._python] or {}
        self._libraries = [name for name in installed if plugins[name]["framework"] in tested]
        untested = {}
        for python, files in frameworks.items():
            names = [name for name, file in files.items() if file != tested.get(name)]
            if names:
                untested[python] = names
        self.emit(
            {
                "event": "image",
                "python": self._python,
                "python_runs": pythons[self._python] is not None,
                "frameworks": list(tested),
                "libraries": {name: plugins[name]["framework"] for name in self._libraries},
                "untested": untested,
                "hides_gpus": hides_gpus,
                "forces_jit": environment.forces_jit(),
            }
        )
        return list(tested)

    def _test_all(self, frameworks: List[str]) -> None:
        folder = self._job["harvest"]
        before = harvest.snapshot(folder) if folder else {}
        with ThreadPoolExecutor(2 if self._job["lanes"] > 1 else 1) as pool:
            for work in [
                pool.submit(self._test_each, frameworks),
                pool.submit(self._load_all, frameworks),
            ]:
                work.result()
        if folder:
            for piece in harvest.additions(folder, before):
                self.emit({"event": "harvest", "piece": piece})

    def _test_each(self, frameworks: List[str]) -> None:
        for framework in frameworks:
            self._test(framework)

    def _load_all(self, frameworks: List[str]) -> None:
        check_loading(self._job, frameworks, self._ask_loader, self.emit)

    def _ask_loader(self, task: Dict[str, Any]) -> Event:
        """With JIT on, since the scan is what finds PTX in a package."""
        folder = tempfile.mkdtemp(prefix="load-", dir=self._job["scratch"])
        env = {**os.environ, **environment.worker_defaults(folder)}
        child = Child([self._python, self._launcher, "loader", json.dumps(task)], env)
        try:
            return child.next_event(max(self._job["timeout"], 120))
        finally:
            child.close()

    def _find_gpu(self) -> None:
        found = finder.find(self._launcher, self._job["find_arch"])
        self.emit(dict(found, event="found"))
        gpu = found["chosen"]
        if gpu:  # no source says that a Jetson takes a UUID
            name = str(gpu["index"]) if gpu["integrated"] else gpu["uuid"]
            self._job.update(gpu=name, lanes=finder.lanes(gpu))

    def _reach_gpu(self) -> bool:
        """Without the framework, to tell trouble with the host from a fault of the image."""
        start = self._process(None, [], jit=False)[0]
        if start["status"] == "passed":
            environment.link_driver(start["gpu"]["libcuda"], self._job["scratch"])
        return bool(start["status"] == "passed")

    def _test(self, framework: str) -> None:
        lanes: Dict[Tuple[str, bool], List[str]] = {}
        for check in checks_of(self._job, framework, self._libraries):
            component = check.spec.component
            lanes.setdefault((component or check.lane, bool(component)), []).append(check.name)
        with ThreadPoolExecutor(self._job["lanes"]) as pool:
            jobs = [
                pool.submit(self._lane, framework, names, key[1]) for key, names in lanes.items()
            ]
            for lane in jobs:
                lane.result()

    def _lane(self, framework: str, names: List[str], jit: bool) -> None:
        outcomes = self._run_all(framework, names, jit)
        if jit:
            return
        # What fails with JIT off gets a try with it on. What then passes is tried with it off
        # once more, to tell a need for JIT from a fault that comes and goes.
        suspects = [
            n for n in names if outcomes.get(n) in ("wrong", "raised", "crashed", "unstarted")
        ]
        with_jit = self._run_all(framework, suspects, jit=True)
        self._run_all(framework, [n for n in suspects if with_jit.get(n) == "passed"], jit=False)

    def _run_all(self, framework: str, names: List[str], jit: bool) -> Dict[str, str]:
        outcomes: Dict[str, str] = {}
        for restarts in range(len(names)):
            waiting = [name for name in names if name not in outcomes]
            if not waiting or list(outcomes.values()).count("hung") >= MOST_HANGS:
                break
            start, results = self._process(framework, waiting, jit, restarts)
            outcomes.update(results)
            if start["status"] != "passed":
                retry = start["status"] in ("raised", "crashed")
                outcomes.update(dict.fromkeys(waiting, "unstarted" if retry else "abandoned"))
        return outcomes

    def _process(
        self, framework: Optional[str], names: List[str], jit: bool, restarts: int = 0
    ) -> Tuple[Event, Dict[str, str]]:
        number, timeout = next(self._numbers), self._job["timeout"]
        folder = tempfile.mkdtemp(prefix=f"p{number}-", dir=self._job["scratch"])
        caches = switches.new_caches(folder)
        settings = switches.jit_switches(jit, caches["CUDA_CACHE_PATH"])
        if not framework:
            settings["CUDA_VISIBLE_DEVICES"] = self._job["gpu"]
        env = {**os.environ, **environment.worker_defaults(folder), **caches, **settings}
        task = {
            "framework": framework,
            "checks": names,
            "on_gpu": bool(self._job["gpu"]),
            "switches": {**caches, **settings},
            "restarts": restarts,
            "own": self._job.get("own", []),
            "plugins": self._job.get("plugins", {}),
            "libraries": self._libraries,
            "variables": self._job.get("variables", []),
        }
        child = Child(
            [self._python, self._launcher, "worker", json.dumps(task)],
            {name: value for name, value in env.items() if value is not None},
        )
        outcomes = {}
        try:
            start = child.next_event(max(timeout, 120))
            self.emit(dict(start, event="process", id=number, framework=framework, jit=jit))
            for name in names if start["status"] == "passed" else []:
                result = child.next_event(timeout)
                if result["event"] == "check" and result.get("check") != name:
                    result = {"event": "end", "status": "crashed", "detail": "it lost its place"}
                outcomes[name] = result["status"]
                last = result["event"] == "end" or result.pop("last", False)
                self.emit(dict(result, event="attempt", check=name, process=number))
                if last:
                    break
        finally:
            child.close()
        return start, outcomes


def main(launcher: str, arguments: List[str]) -> None:
    with open(os.path.join(os.path.dirname(launcher), "job.json")) as file:
        Supervisor(launcher, json.load(file)).run()
