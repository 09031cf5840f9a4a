"""Runs a job inside the container, and prints raw events for the host to judge.

Each event is one line of stdout: the job's token, then JSON.
"""

import fnmatch
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional, Tuple

from imagesmith.suite import environment, finder, harvest, switches
from imagesmith.suite.catalog import NO_FRAMEWORK, numbers
from imagesmith.suite.child import Child
from imagesmith.suite.fingerprint import fingerprint
from imagesmith.suite.load_check import check_loading
from imagesmith.suite.selection import checks_of

Event = Dict[str, Any]

MOST_HANGS = 3  # in one lane; then the rest of it is left unrun
_HEARTBEAT = 20  # seconds


class Supervisor:
    def __init__(self, launcher: str, job: Dict[str, Any]) -> None:
        self._launcher, self._job = launcher, job
        self._python = sys.executable
        self._libraries: List[str] = []
        self._extra_seconds: Dict[str, int] = {}  # by check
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
        threading.Thread(target=self._show_life, daemon=True).start()
        start = os.getcwd(), dict(os.environ)
        environment.make_habitable(job["scratch"])
        hides_gpus = environment.hides_gpus()
        frameworks = self._survey_image(hides_gpus)
        if os.path.isdir(job["driver_folder"]):
            environment.add_library_folder(job["driver_folder"])
            environment.register_libraries(job["driver_folder"])
        if job.get("find_arch"):
            self._find_gpu()
        if not job["gpu"]:
            for framework in self._with_plain(frameworks):
                self._process(framework, [], jit=False)
            self._load_all(frameworks)
        elif self._reach_gpu():
            if not hides_gpus:
                os.environ["CUDA_VISIBLE_DEVICES"] = job["gpu"]
            self._test_all(frameworks)
            if job["has_workloads"]:
                self._run_workloads(*start)
        if job["environment"]:
            prefix = os.path.realpath(job["environment"])
            self.emit({"event": "environment", "digest": fingerprint(prefix), "prefix": prefix})
        self.emit({"event": "goodbye", "seconds": round(time.monotonic() - began, 2)})

    def _show_life(self) -> None:
        """A check may be given longer than the host would wait in silence."""
        while True:
            time.sleep(_HEARTBEAT)
            self.emit({"event": "alive"})

    def _run_workloads(self, folder: str, variables: Dict[str, str]) -> None:
        """They get the image's own folder and variables, and the driver. `watch` prints events."""
        paths = [variables.get("LD_LIBRARY_PATH")]
        paths += [self._job["driver_folder"]] if os.path.isdir(self._job["driver_folder"]) else []
        if any(paths):
            variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
        watch = os.path.join(os.path.dirname(self._launcher), "watcher", "watch")
        command = [watch, "workloads", self._job["gpu"], self._job["scratch"]]
        with self._printing:
            subprocess.call(command, cwd=folder, env=variables)

    def _with_plain(self, frameworks: List[str]) -> List[str]:
        has_checks = checks_of(self._job, NO_FRAMEWORK, self._libraries)
        return [*frameworks, NO_FRAMEWORK] if has_checks else frameworks

    def _survey_image(self, hides_gpus: bool) -> List[str]:
        """Chooses the Python, reports what the image has, and returns the frameworks to test."""
        plugins = self._job["plugins"]
        modules = {name: plugin["module"] for name, plugin in plugins.items()}
        pythons = environment.find_pythons(self._job["python"], modules)
        frameworks = {}  # by Python, the file of each
        for python, found in pythons.items():
            files = found.files if found else {}
            frameworks[python] = {
                n: file for n, file in files.items() if not plugins[n]["framework"]
            }
        with_libraries = [path for path, found in pythons.items() if found and found.files]
        preferred = [path for path in pythons if frameworks[path]] + with_libraries + list(pythons)
        self._python = preferred[0]
        tested = frameworks[self._python]
        if self._job["only"]:
            tested = {name: file for name, file in tested.items() if name in self._job["only"]}
        installed = pythons[self._python] or environment.Installed({}, {})
        versions = self._choose_libraries(installed, [*tested, NO_FRAMEWORK])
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
                "library_versions": versions,
                "files": {n: installed.files[n] for n in (*tested, *self._libraries)},
                "untested": untested,
                "hides_gpus": hides_gpus,
                "forces_jit": environment.forces_jit(),
            }
        )
        return list(tested)

    def _choose_libraries(
        self, installed: environment.Installed, frameworks: List[str]
    ) -> Dict[str, str]:
        """Notes the libraries whose checks run. Returns the versions of those and of older ones."""
        versions = {}
        for name in installed.files:
            plugin = self._job["plugins"][name]
            if plugin["framework"] not in frameworks:
                continue
            for glob in plugin["packages"]:
                for package in fnmatch.filter(installed.versions, glob):
                    versions[name] = installed.versions[package]
            if numbers(versions.get(name, "0")) >= numbers(plugin["checks_since"]):
                self._libraries.append(name)
        return versions

    def _test_all(self, frameworks: List[str]) -> None:
        folder = self._job["harvest"]
        before = harvest.snapshot(folder) if folder else {}
        swept = [
            n for n in frameworks if self._job["deep"] and self._job["plugins"][n]["has_sweep"]
        ]
        with ThreadPoolExecutor(3 if self._job["lanes"] > 1 else 1) as pool:
            testing = pool.submit(self._test_each, self._with_plain(frameworks))
            loading = pool.submit(self._load_all, frameworks)
            listings = [pool.submit(self._process, name, [], False, sweep=True) for name in swept]
        testing.result()
        loading.result()
        for framework, listing in zip(swept, listings):
            self._sweep(framework, listing.result()[0].get("operators", {}))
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
            self._extra_seconds[check.name] = check.spec.extra_seconds
        self._run_lanes(framework, lanes, sweep=False)

    def _sweep(self, framework: str, operators: Dict[str, Optional[str]]) -> None:
        lanes: Dict[Tuple[str, bool], List[str]] = {}
        count = max(self._job["lanes"] - 1, 1)  # one is left for what needs the JIT
        for number, (name, component) in enumerate(operators.items()):
            lanes.setdefault((component or str(number % count), bool(component)), []).append(name)
        self._run_lanes(framework, lanes, sweep=True)

    def _run_lanes(
        self, framework: str, lanes: Dict[Tuple[str, bool], List[str]], sweep: bool
    ) -> None:
        with ThreadPoolExecutor(self._job["lanes"]) as pool:
            jobs = [
                pool.submit(self._lane, framework, names, key[1], sweep)
                for key, names in lanes.items()
            ]
            for lane in jobs:
                lane.result()

    def _lane(self, framework: str, names: List[str], jit: bool, sweep: bool = False) -> None:
        outcomes = self._run_all(framework, names, jit, sweep)
        if jit:
            return
        # What fails with JIT off gets a try with it on. What then passes is tried with it off
        # once more, to tell a need for JIT from a fault that comes and goes.
        suspects = [
            n for n in names if outcomes.get(n) in ("wrong", "raised", "crashed", "unstarted")
        ]
        with_jit = self._run_all(framework, suspects, True, sweep)
        self._run_all(framework, [n for n in suspects if with_jit.get(n) == "passed"], False, sweep)

    def _run_all(self, framework: str, names: List[str], jit: bool, sweep: bool) -> Dict[str, str]:
        outcomes: Dict[str, str] = {}
        for restarts in range(len(names)):
            waiting = [name for name in names if name not in outcomes]
            if not waiting or list(outcomes.values()).count("hung") >= MOST_HANGS:
                break
            start, results = self._process(framework, waiting, jit, restarts, sweep)
            outcomes.update(results)
            if start["status"] != "passed":
                retry = start["status"] in ("raised", "crashed")
                outcomes.update(dict.fromkeys(waiting, "unstarted" if retry else "abandoned"))
        return outcomes

    def _process(
        self,
        framework: Optional[str],
        names: List[str],
        jit: bool,
        restarts: int = 0,
        sweep: bool = False,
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
            "sweep": sweep,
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
            self.emit(
                dict(start, event="process", id=number, framework=framework, jit=jit, sweep=sweep)
            )
            for name in names if start["status"] == "passed" else []:
                result = child.next_event(timeout + self._extra_seconds.get(name, 0))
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
    home = os.path.dirname(launcher)
    with open(os.path.join(home, "job.json")) as file:
        job = json.load(file)
    # Only the node knows where the suite of an environment lies, so paths may start from there.
    job["scratch"] = os.path.normpath(os.path.join(home, job["scratch"]))
    for own in job["own"]:
        own["path"] = os.path.join(home, own["path"])
    Supervisor(launcher, job).run()
