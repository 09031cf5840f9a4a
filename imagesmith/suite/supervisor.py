"""Runs a job inside the container, and prints raw events for the host to judge.

Each event is one line of stdout: the job's token, then JSON.
"""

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

from imagesmith.suite import bytecode, caches, environment, finder, switches
from imagesmith.suite.catalog import NO_FRAMEWORK
from imagesmith.suite.child import Child
from imagesmith.suite.fingerprint import fingerprint
from imagesmith.suite.load_check import check_loading
from imagesmith.suite.selection import checks_of
from imagesmith.suite.survey import survey_image

Event = Dict[str, Any]
Lanes = Dict[Tuple[str, bool], List[str]]  # names of checks, by lane and by whether JIT is on

MOST_HANGS = 3  # after this many hangs, the rest of a lane is not run
_HEARTBEAT = 20  # seconds
_TRIED_WITH_JIT = ("wrong", "raised", "crashed", "unstarted")  # the outcomes that get another try


class Supervisor:
    """Runs every check of a job in worker processes, and prints what happens as events."""

    def __init__(self, launcher: str, job: Dict[str, Any]) -> None:
        self._launcher = launcher
        self._job = job
        self._python = sys.executable
        self._libcuda = ""  # the real path of the driver's library
        self._libraries: List[str] = []
        self._extra_seconds: Dict[str, int] = {}  # by check
        self._printing = threading.Lock()
        self._process_ids = itertools.count()

    def emit(self, event: Event) -> None:
        """Prints an event as one line, which the events of other threads cannot interrupt."""
        line = f"\n{self._job['token']} {json.dumps(event)}\n".encode()
        with self._printing:
            while line:
                written = os.write(1, line)
                line = line[written:]

    def run(self) -> None:
        """Runs the whole job, from the "hello" event to the "goodbye" event.

        With no GPU, the frameworks and packages are only imported.
        """
        job = self._job
        began = time.monotonic()
        self.emit({"event": "hello"})
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        original_folder = os.getcwd()
        original_variables = dict(os.environ)
        environment.ensure_home_and_user(job["scratch"])
        hides_gpus = environment.hides_gpus()

        image = survey_image(job)
        self.emit(dict(image, hides_gpus=hides_gpus, forces_jit=environment.forces_jit()))
        self._python = image["python"]
        self._libraries = list(image["libraries"])
        frameworks = image["frameworks"]

        if os.path.isdir(job["driver_folder"]):
            environment.add_library_folder(job["driver_folder"])
            environment.register_libraries(job["driver_folder"])
        if job.get("find_arch"):
            self._find_gpu()
        if not job["gpu"]:
            for framework in self._with_plain_device(frameworks):
                self._run_worker(framework, [], jit=False)
            self._check_loading(frameworks)
        elif self._take_gpu(hides_gpus):
            if job["warm"]:
                self._warm(frameworks, original_folder, original_variables)
            else:
                self._keep_checks_apart(original_variables)
                self._test_on_gpu(frameworks)
                self._run_workloads(original_folder, original_variables, time.time())
        if job["environment"]:
            prefix = os.path.realpath(job["environment"])
            self.emit({"event": "environment", "digest": fingerprint(prefix), "prefix": prefix})
        self.emit({"event": "goodbye", "seconds": round(time.monotonic() - began, 2)})

    def _send_heartbeats(self) -> None:
        """Emits an "alive" event every 20 seconds, forever.

        A check may be given more time than the host would wait without any output.
        """
        while True:
            time.sleep(_HEARTBEAT)
            self.emit({"event": "alive"})

    def _keep_checks_apart(self, variables: Dict[str, str]) -> None:
        """Keeps what the checks compile out of the empty caches of workloads with `variables`."""
        job = self._job
        if job["has_workloads"] and not job["environment"]:
            os.environ.update(caches.folders_for_checks(job["caches"], variables, job["scratch"]))

    def _warm(self, frameworks: List[str], folder: str, variables: Dict[str, str]) -> None:
        """Runs the workloads, and the checks if asked, and emits the caches that they filled."""
        settings = self._job["warm"]
        began = time.time()
        program_folders = [folder, variables.get("HOME", "/"), *self._job["application_folders"]]
        warming = caches.Warming(
            self._job["caches"], settings["root"], settings["image_env"], program_folders
        )
        variables.update(warming.prepare(self._libcuda))
        site_packages = caches.site_packages_of(self._python)
        bytecode_folder = tempfile.mkdtemp(prefix="bytecode-", dir=self._job["scratch"])
        package_folders = [site_packages, os.path.dirname(os.__file__)]
        if bytecode.is_missing(package_folders):
            variables[bytecode.FOLDER_VARIABLE] = bytecode_folder
            variables.pop("PYTHONDONTWRITEBYTECODE", None)
        if settings["runs_checks"]:
            self._test_on_gpu(frameworks)
        self._run_workloads(folder, variables, began)
        code_folders = [*package_folders, *self._job["application_folders"]]
        warming.note_source_times(code_folders)
        new_bytecode = bytecode.places_in_image(bytecode_folder, code_folders, began)
        for piece in warming.pieces(began, new_bytecode):
            self.emit({"event": "harvest", "piece": piece})
        event = {
            "event": "warmed",
            "variables": warming.used_variables(),
            "kept_in_place": warming.kept_in_place,
            "site_packages": site_packages,
        }
        self.emit(event)

    def _run_workloads(self, folder: str, variables: Dict[str, str], began: float) -> None:
        """Runs the user's workloads under the watcher, which prints its own events.

        They get the image's own working folder and variables, with only the driver added. Then
        it emits what was compiled since `began`. An environment keeps its caches, so it has none.
        """
        driver_folder = self._job["driver_folder"]
        if os.path.isdir(driver_folder):
            path = variables.get("LD_LIBRARY_PATH")
            variables["LD_LIBRARY_PATH"] = environment.append_to_path(path, driver_folder)
        watch = os.path.join(os.path.dirname(self._launcher), "watcher", "watch")
        command = [watch, "workloads", self._job["gpu"], self._job["scratch"]]
        if self._job["has_workloads"]:
            with self._printing:
                subprocess.call(command, cwd=folder, env=variables)
        if (self._job["has_workloads"] or self._job["warm"]) and not self._job["environment"]:
            folders = self._job["application_folders"]
            compiled = caches.compiled_since(began, self._job["caches"], variables, folders)
            self.emit({"event": "compiled", "caches": compiled})

    def _with_plain_device(self, frameworks: List[str]) -> List[str]:
        """Returns the frameworks, followed by NO_FRAMEWORK if any check needs only the driver."""
        if checks_of(self._job, NO_FRAMEWORK, self._libraries):
            return [*frameworks, NO_FRAMEWORK]
        return frameworks

    def _test_on_gpu(self, frameworks: List[str]) -> None:
        """Runs the checks and the load check, and then any sweeps."""
        job = self._job
        swept = []
        if job["deep"]:
            swept = [name for name in frameworks if job["plugins"][name]["has_sweep"]]

        with ThreadPoolExecutor(3 if job["lanes"] > 1 else 1) as pool:
            testing = pool.submit(self._test_frameworks, self._with_plain_device(frameworks))
            loading = pool.submit(self._check_loading, frameworks)
            listings = [pool.submit(self._list_operators, name) for name in swept]
        testing.result()
        loading.result()
        for framework, listing in zip(swept, listings):
            self._sweep(framework, listing.result())

    def _check_loading(self, frameworks: List[str]) -> None:
        """Runs the load check, which imports every package that has GPU code."""
        check_loading(self._job, frameworks, self._run_loader, self.emit)

    def _run_loader(self, task: Dict[str, Any]) -> Event:
        """Runs one task of the load check in a new process, and returns that process's answer.

        JIT is left on, because it is the scan's job to find PTX in a package.
        """
        folder = tempfile.mkdtemp(prefix="load-", dir=self._job["scratch"])
        env = {**os.environ, **environment.worker_defaults(folder)}
        child = Child([self._python, self._launcher, "loader", json.dumps(task)], env)
        try:
            return child.next_event(max(self._job["timeout"], 120))
        finally:
            child.close()

    def _find_gpu(self) -> None:
        """Looks for a GPU of the job's arch, emits the result, and stores the GPU in the job."""
        report = finder.find_gpu(self._launcher, self._job["find_arch"])
        self.emit(dict(report, event="found"))
        gpu = report["chosen"]
        if gpu:
            # No source says that a Jetson takes a UUID.
            name = str(gpu["index"]) if gpu["integrated"] else gpu["uuid"]
            self._job.update(gpu=name, lanes=finder.lane_count(gpu))

    def _take_gpu(self, hides_gpus: bool) -> bool:
        """Returns True if CUDA starts with no framework, and then sets workers up for the GPU.

        This tells trouble with the host from a fault of the image. An image that hides every GPU
        keeps doing so.
        """
        with ThreadPoolExecutor(1) as pool:
            naming = pool.submit(finder.variables_for, self._launcher, self._job["gpu"])
            start, _ = self._run_worker(None, [], jit=False)
        if start["status"] != "passed":
            return False
        if not hides_gpus:
            os.environ.update(naming.result())
        self._libcuda = start["gpu"]["libcuda"]
        environment.link_driver(self._libcuda, self._job["scratch"])
        return True

    def _test_frameworks(self, frameworks: List[str]) -> None:
        """Runs all checks of each framework, one framework after the other.

        The checks of a component that uses the JIT by design share a lane in which JIT is on.
        """
        for framework in frameworks:
            lanes: Lanes = {}
            for check in checks_of(self._job, framework, self._libraries):
                component = check.spec.component
                key = (component or check.lane, bool(component))
                lanes.setdefault(key, []).append(check.name)
                self._extra_seconds[check.name] = check.spec.extra_seconds
            self._run_lanes(framework, lanes, sweep=False)

    def _list_operators(self, framework: str) -> Dict[str, Optional[str]]:
        """Asks a worker for the checks of the framework's sweep, each with its JIT component."""
        start, _ = self._run_worker(framework, [], jit=False, sweep=True)
        operators: Dict[str, Optional[str]] = start.get("operators", {})
        return operators

    def _sweep(self, framework: str, operators: Dict[str, Optional[str]]) -> None:
        """Spreads the checks of a framework's operators over the lanes, and runs them."""
        lanes: Lanes = {}
        lane_count = max(self._job["lanes"] - 1, 1)  # one is left for what needs the JIT
        for number, (name, component) in enumerate(operators.items()):
            key = (component or str(number % lane_count), bool(component))
            lanes.setdefault(key, []).append(name)
        self._run_lanes(framework, lanes, sweep=True)

    def _run_lanes(self, framework: str, lanes: Lanes, sweep: bool) -> None:
        """Runs the lanes side by side, and waits for all of them."""
        with ThreadPoolExecutor(self._job["lanes"]) as pool:
            futures = []
            for (_, jit), names in lanes.items():
                futures.append(pool.submit(self._run_lane, framework, names, jit, sweep))
            for future in futures:
                future.result()

    def _run_lane(self, framework: str, names: List[str], jit: bool, sweep: bool = False) -> None:
        """Runs the named checks, and tries again with JIT on those that fail with JIT off.

        A check that then passes is run once more with JIT off. That tells a need for JIT from a
        fault that comes and goes.
        """
        outcomes = self._run_checks(framework, names, jit, sweep)
        if jit:
            return
        failed = [name for name in names if outcomes.get(name) in _TRIED_WITH_JIT]
        outcomes_with_jit = self._run_checks(framework, failed, jit=True, sweep=sweep)
        passed_with_jit = [name for name in failed if outcomes_with_jit.get(name) == "passed"]
        self._run_checks(framework, passed_with_jit, jit=False, sweep=sweep)

    def _run_checks(
        self, framework: str, names: List[str], jit: bool, sweep: bool
    ) -> Dict[str, str]:
        """Runs each named check once, and returns the status of each.

        Whenever a worker ends early, a new worker takes the checks that remain.
        """
        outcomes: Dict[str, str] = {}
        for restarts in range(len(names)):
            waiting = [name for name in names if name not in outcomes]
            hangs = list(outcomes.values()).count("hung")
            if not waiting or hangs >= MOST_HANGS:
                break
            start, results = self._run_worker(framework, waiting, jit, restarts, sweep)
            outcomes.update(results)
            if start["status"] in ("raised", "crashed"):
                outcomes.update(dict.fromkeys(waiting, "unstarted"))
            elif start["status"] != "passed":
                outcomes.update(dict.fromkeys(waiting, "abandoned"))
        return outcomes

    def _run_worker(
        self,
        framework: Optional[str],
        names: List[str],
        jit: bool,
        restarts: int = 0,
        sweep: bool = False,
    ) -> Tuple[Event, Dict[str, str]]:
        """Runs the named checks in one new worker with empty caches, and emits its events.

        Returns the worker's "start" event, and the status of each check that the worker reached.
        """
        number = next(self._process_ids)
        folder = tempfile.mkdtemp(prefix=f"p{number}-", dir=self._job["scratch"])
        folders = switches.new_caches(folder)
        settings = {**folders, **switches.jit_switches(jit, folders["CUDA_CACHE_PATH"])}
        if not framework:
            settings["CUDA_VISIBLE_DEVICES"] = self._job["gpu"]
        task = {
            "framework": framework,
            "checks": names,
            "on_gpu": bool(self._job["gpu"]),
            "switches": settings,
            "restarts": restarts,
            "sweep": sweep,
            "own": self._job.get("own", []),
            "plugins": self._job.get("plugins", {}),
            "libraries": self._libraries,
            "variables": self._job.get("variables", []),
        }
        variables = {**os.environ, **environment.worker_defaults(folder), **settings}
        env = {name: value for name, value in variables.items() if value is not None}
        child = Child([self._python, self._launcher, "worker", json.dumps(task)], env)
        try:
            start = child.next_event(max(self._job["timeout"], 120))
            self.emit(
                dict(start, event="process", id=number, framework=framework, jit=jit, sweep=sweep)
            )
            if start["status"] != "passed":
                return start, {}
            return start, self._collect_outcomes(child, number, names)
        finally:
            child.close()

    def _collect_outcomes(self, child: Child, number: int, names: List[str]) -> Dict[str, str]:
        """Emits an "attempt" event for each check until the worker stops. Returns the statuses."""
        outcomes = {}
        for name in names:
            result = child.next_event(self._job["timeout"] + self._extra_seconds.get(name, 0))
            if result["event"] == "check" and result.get("check") != name:
                result = {"event": "end", "status": "crashed", "detail": "it lost its place"}
            outcomes[name] = result["status"]
            is_last = result["event"] == "end" or result.pop("last", False)
            self.emit(dict(result, event="attempt", check=name, process=number))
            if is_last:
                break
        return outcomes


def main(launcher: str, arguments: List[str]) -> None:
    """Reads job.json from the launcher's folder, and runs that job."""
    home = os.path.dirname(launcher)
    with open(os.path.join(home, "job.json")) as file:
        job = json.load(file)
    # Only the node knows where the suite of an environment lies, so paths may start from there.
    job["scratch"] = os.path.normpath(os.path.join(home, job["scratch"]))
    for checks_file in job["own"]:
        checks_file["path"] = os.path.join(home, checks_file["path"])
    Supervisor(launcher, job).run()
