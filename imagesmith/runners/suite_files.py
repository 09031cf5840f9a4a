"""Gathers the files that are copied into a container: the suite, and one job for it."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from imagesmith import suite
from imagesmith.compat import plugins
from imagesmith.compat.libraries import every_library
from imagesmith.compat.plugins import Plugin
from imagesmith.compat.tables import bundled, scan_rows, table
from imagesmith.compat.toolkits import is_all_ptx
from imagesmith.config.conda_request import ACTIVATED
from imagesmith.gpu.passthrough import DRIVER_FOLDER
from imagesmith.model.check_file import CheckFile
from imagesmith.model.healthcheck import NANOSECONDS
from imagesmith.model.labels import CHECKS_FOLDER
from imagesmith.model.platform import parse_platform
from imagesmith.model.record import SuiteChecks
from imagesmith.model.verdict import UserChecks
from imagesmith.model.workload import ReadyWorkload
from imagesmith.runners.interface import Request
from imagesmith.runners.servers import health_check_for
from imagesmith.suite.catalog import NO_FRAMEWORK, load_checks
from imagesmith.watcher.kit import cupti_files, watcher_files, watcher_hash

HOME = "/imagesmith-suite"
SCRATCH = "/imagesmith-scratch"
WATCHER = "watcher"  # its folder, below HOME


@dataclass
class Harvest:
    """Asks a run to keep its compile caches below `root`, and takes what the run has gathered."""

    root: str
    runs_checks: bool = False  # beside the workloads
    archive: bytes = b""  # a tar.gz
    variables: Mapping[str, str] = field(default_factory=dict)  # of the caches below `root`
    # The folder of each cache that the image had filled, by the cache's name.
    kept_in_place: Mapping[str, str] = field(default_factory=dict)
    site_packages: str = ""


@dataclass(frozen=True)
class Job:
    """The settings for one run of the suite."""

    gpu: str | None = None  # for CUDA_VISIBLE_DEVICES
    python: str | None = None
    timeout: float = 120  # for one check
    lanes: int = 1  # how many processes run checks at once
    only: tuple[str, ...] = ()  # the frameworks to test, if not all
    own: tuple[CheckFile, ...] = ()  # the user's checks
    harvest: Harvest | None = None
    cache_variables: Mapping[str, str] = field(default_factory=dict)  # the image's own
    find_arch: int | None = None  # in place of `gpu`: the suite looks for one itself
    entrypoint: str = "auto"  # or use or skip
    user: str | None = None
    read_only: bool = False
    deep: bool = False
    environment: str | None = None
    workloads: tuple[ReadyWorkload, ...] = ()
    health_checks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by workload
    start_period: float = 0  # the seconds that the image's health check gives its server to start
    image_entrypoint: tuple[str, ...] = ()
    application_folders: tuple[str, ...] = ()  # where extensions may lie outside any package
    watcher: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # its files, if needed
    programs: tuple[str, ...] | None = None  # with no Python: the files whose loading is checked

    @property
    def start(self) -> str:
        """Returns the path, below HOME, of the program that runs this job."""
        return "start" if self.programs is None else f"{WATCHER}/watch"


def job_for(request: Request, report: Callable[[str], None], has_python: bool = True) -> Job:
    """Returns the job for a request, with no GPU chosen yet.

    It builds or fetches the watcher, if there are workloads or the image has no Python.
    """
    options = request.options
    programs = None
    if not has_python:
        required_files = [file for file in request.scan().files if file.role != "optional"]
        programs = tuple(f"/{file.path}" for file in required_files)
    watcher = {}
    if request.workloads or not has_python:
        watcher = watcher_files(parse_platform(request.image.platform), options.wheelhouse, report)
    image = request.image
    health_checks = {}
    for workload in request.asked_workloads:
        if words := health_check_for(workload, image):
            health_checks[workload.name] = words
    return Job(
        python=options.interpreter,
        timeout=options.timeout,
        only=options.policy.frameworks,
        own=request.checks,
        entrypoint=options.entrypoint,
        user=options.policy.user,
        read_only=options.policy.read_only,
        deep=options.policy.deep,
        environment=request.environment,
        workloads=request.workloads,
        health_checks=health_checks,
        start_period=image.healthcheck.start_period / NANOSECONDS if image.healthcheck else 0,
        image_entrypoint=image.entrypoint,
        cache_variables=_cache_variables(image.env),
        application_folders=_application_folders(request),
        watcher=watcher,
        programs=programs,
    )


def _cache_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Returns those of an image's variables that name a compile cache's folder or settings."""
    names = []
    for row in bundled("caches").values():
        names += [row["variable"], *row.get("settings", ())]
    return {name: env[name] for name in names if name in env}


def _warm_settings(job: Job) -> dict[str, Any] | None:
    """Returns what the suite needs to warm an image, or None if the job is to test the image."""
    if job.harvest is None:
        return None
    return {
        "root": job.harvest.root,
        "runs_checks": job.harvest.runs_checks,
        "image_env": job.cache_variables,
    }


def _application_folders(request: Request) -> tuple[str, ...]:
    """Returns the image's working folder, and the folder of each script that it is to run."""
    words = list(request.image.command)
    for workload in request.asked_workloads:
        words += workload.command
    folders = {request.image.working_dir}
    for word in words:
        if word.endswith((".py", ".sh")) and not word.startswith("-"):
            folders.add(str(PurePosixPath("/", request.image.working_dir, word).parent))
    return tuple(sorted(folders - {"", "/"}))


def _plugins_with_checks() -> dict[str, Plugin]:
    """Returns every framework, and every library that has checks, by name."""
    selected = dict(plugins.frameworks())
    for name, library in plugins.libraries().items():
        if "framework" in library.data:
            selected[name] = library
    return selected


@cache
def suite_checks() -> SuiteChecks:
    """Returns the description of every check in the suite, by framework or library."""
    checks: SuiteChecks = {}
    for name, plugin in _plugins_with_checks().items():
        try:
            specs = [check.spec for check in load_checks(name, plugin.package)]
        except Exception as error:  # it is somebody else's code
            raise plugin.broken(f"its checks cannot be loaded: {error}") from error
        if len({spec.name for spec in specs}) < len(specs):
            raise plugin.broken("two of its checks have one name")
        checks[name] = specs
    return checks


@cache
def suite_files() -> dict[str, bytes]:
    """Returns the code of the suite and of each plugin's checks, by paths below HOME."""
    folder = Path(suite.__file__).parent
    modules = {}
    for path in folder.rglob("*.py"):
        modules[f"imagesmith/suite/{path.relative_to(folder)}"] = path
    for plugin in _plugins_with_checks().values():
        package_path = plugin.package.replace(".", "/")
        for pattern in ("adapter.py", "checks*.py", "sweep.py"):
            for path in plugin.folder.glob(pattern):
                modules[f"{package_path}/{path.name}"] = path

    files = {name: (folder / name).read_bytes() for name in ("start", "activate")}
    for name in sorted(modules):
        files[name] = modules[name].read_bytes()
        for package in PurePosixPath(name).parents[:-1]:
            files.setdefault(f"{package}/__init__.py", b"")
    return files


def has_sweep(framework: str) -> bool:
    """Returns True if the framework's plugin has a sweep.py, which `--deep` runs."""
    plugin = plugins.frameworks().get(framework)
    return bool(plugin and (plugin.folder / "sweep.py").exists())


def _plugin_settings() -> dict[str, dict[str, Any]]:
    """Returns what the suite needs to know about each plugin that has checks, by its name."""
    settings = {}
    for name, plugin in _plugins_with_checks().items():
        settings[name] = {
            "package": plugin.package,
            "module": plugin.module,
            "framework": plugin.data["framework"] if name in plugins.libraries() else None,
            "packages": plugin.data.get("packages", []),
            "checks_since": plugin.data.get("checks_since", "0"),
            "has_sweep": has_sweep(name),
        }
    return settings


def _load_settings() -> dict[str, Any]:
    """Returns the facts for the check that imports each package and loads its libraries."""
    nvidia_names = "|".join(glob.replace("*", "[^/]*") for glob in table("scan")["nvidia"])
    skipped_files = [row["files"] for row in scan_rows().values()]
    skipped_files += table("scan")["unused"]
    skipped_files.append(table("scan")["examples"])
    skipped_files.append(rf"/({nvidia_names})(-\w+)?\.so[^/]*$")

    imports, opens = {}, {}  # by the glob of a package's name
    for library in every_library():
        for glob in library.packages:
            if library.imports:
                imports[glob] = library.imports
            if library.opens and not library.preloads:
                opens[glob] = library.opens
    return {
        "skip": "|".join(skipped_files),
        "extensible": [name for name, row in scan_rows().items() if "linked_as" in row],
        "symbols": {name: row["symbols"] for name, row in scan_rows().items() if "symbols" in row},
        "imports": imports,
        "opens": opens,
    }


@cache
def suite_hash() -> str:
    """Returns a hash of the suite's code, its settings and the watcher's sources."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in suite_files().items()}
    settings = [
        _plugin_settings(),
        _load_settings(),
        list(bundled("slow_paths")),
        bundled("caches"),
    ]
    text = json.dumps([digests, watcher_hash(), *settings])
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def job_files(job: Job, token: str) -> dict[str, bytes]:
    """Returns every file that a run needs, by paths below HOME. `token` marks its events."""
    files = dict(suite_files())
    user_checks = []
    for file in job.own:
        folder = CHECKS_FOLDER
        if file.source:
            folder = "own"
            files[f"own/{file.name}.py"] = file.source
        entry = user_checks_entry(file.without_source())
        user_checks.append(entry | {"path": f"{folder}/{file.name}.py"})
    settings = {
        "token": token,
        "gpu": job.gpu,
        "python": job.python,
        "timeout": job.timeout,
        "lanes": job.lanes,
        "scratch": "../scratch" if job.environment else SCRATCH,
        "driver_folder": DRIVER_FOLDER,
        "only": job.only,
        "find_arch": job.find_arch,
        "plugins": _plugin_settings(),
        "loading": _load_settings(),
        "application_folders": job.application_folders,
        "variables": list(bundled("slow_paths")),
        "own": user_checks,
        "caches": bundled("caches"),
        "warm": _warm_settings(job),
        "deep": job.deep,
        "environment": job.environment,
        "has_workloads": bool(job.workloads),
    }
    if job.image_entrypoint[: len(ACTIVATED)] == ACTIVATED:
        files["is-activated"] = b""  # `start` then activates conda, if the entrypoint is passed by
    if job.watcher:
        files |= {f"{WATCHER}/{name}": data for name, data in job.watcher.items()}
        files[f"{WATCHER}/job"] = _watcher_job_file(job, token)
    return files | {"job.json": json.dumps(settings).encode()}


def _watcher_job_file(job: Job, token: str) -> bytes:
    """Returns the file that watcher/native/job.c reads: keys and values, each ended by NUL."""
    facts = bundled("watcher")
    entries: list[tuple[str, Iterable[object]]] = [
        ("token", [token]),
        ("gpu", filter(None, [job.gpu])),
        ("find_arch", filter(None, [job.find_arch])),
        ("scratch", [SCRATCH]),
        ("driver_folder", [DRIVER_FOLDER]),
        ("entrypoint", job.image_entrypoint),
        ("always_entrypoint", [1] if job.entrypoint == "use" else []),
        ("never_jit", [1] if job.harvest else []),  # what the JIT makes must reach no cache
        ("cupti", cupti_files()),
        # The proof needs only this cache to be new. All others stay where the image has them.
        ("cache", ["CUDA_CACHE_PATH"]),
        ("by_design", facts["by_design"].values()),
        ("program", job.programs or ()),
    ]
    for ready in job.workloads:
        variables = []
        for name, value in ready.inputs.variables.items():
            variables.append(name if value is None else f"{name}={value}")
        health_check = job.health_checks.get(ready.workload.name, ())
        default_timeout = job.timeout + job.start_period if health_check else job.timeout
        entries += [
            ("workload", [ready.workload.name]),
            ("command", ready.workload.command),
            ("exercise", ready.workload.exercise),
            ("health_check", health_check),
            ("variable", variables),
            ("timeout", [ready.workload.timeout or default_timeout]),
        ]
    text = ""
    for key, values in entries:
        for item in values:
            text += f"{key}\0{item}\0"
    return os.fsencode(text)


def user_checks_entry(file: UserChecks) -> dict[str, Any]:
    """Returns the description of a file of the user's checks, in the form that the suite reads."""
    uses_ptx = file.framework != NO_FRAMEWORK and is_all_ptx(file.framework)
    return vars(file) | {"component": file.framework if uses_ptx else None}


def in_home(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the same files by their absolute paths in the container, below HOME."""
    return {f"{HOME}/{name}": data for name, data in files.items()}


def watcher_part(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the watcher's programs among a job's files. They are the same for every job."""
    programs = {name: data for name, data in files.items() if name.startswith(f"{WATCHER}/")}
    programs.pop(f"{WATCHER}/job", None)
    return programs
