"""The files that are copied into a container: the suite, and one job for it."""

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
from imagesmith.gpu.passthrough import DRIVER_FOLDER
from imagesmith.model.check_file import CheckFile
from imagesmith.model.labels import CHECKS_FOLDER
from imagesmith.model.platform import parse_platform
from imagesmith.model.record import SuiteChecks
from imagesmith.model.verdict import UserChecks
from imagesmith.model.workload import ReadyWorkload
from imagesmith.runners.interface import Request
from imagesmith.suite.catalog import NO_FRAMEWORK, load_checks
from imagesmith.suite.switches import CACHES
from imagesmith.watcher.kit import cupti_files, watcher_files, watcher_hash

HOME = "/imagesmith-suite"
SCRATCH = "/imagesmith-scratch"
WATCHER = "watcher"  # its folder, below HOME


@dataclass
class Harvest:
    """A folder of the image, and then a tar.gz of the files that the run added there."""

    folder: str
    archive: bytes = b""


@dataclass(frozen=True)
class Job:
    gpu: str | None = None  # for CUDA_VISIBLE_DEVICES
    python: str | None = None
    timeout: float = 120  # for one check
    lanes: int = 1
    only: tuple[str, ...] = ()  # frameworks
    own: tuple[CheckFile, ...] = ()
    harvest: Harvest | None = None
    find_arch: int | None = None  # in place of `gpu`: the suite looks for one itself
    entrypoint: str = "auto"  # or use or skip
    deep: bool = False
    environment: str | None = None
    workloads: tuple[ReadyWorkload, ...] = ()
    image_entrypoint: tuple[str, ...] = ()
    watcher: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # its files, if needed
    programs: tuple[str, ...] | None = None  # with no Python: the files whose loading is checked

    @property
    def start(self) -> str:
        """The program that runs it, below HOME."""
        return "start" if self.programs is None else f"{WATCHER}/watch"


def job_for(request: Request, report: Callable[[str], None], has_python: bool = True) -> Job:
    options, watcher, programs = request.options, {}, None
    if not has_python:
        counting = (file for file in request.scan().files if file.role != "optional")
        programs = tuple(f"/{file.path}" for file in counting)
    if request.workloads or not has_python:
        watcher = watcher_files(parse_platform(request.image.platform), options.wheelhouse, report)
    return Job(
        python=options.interpreter,
        timeout=options.timeout,
        only=options.policy.frameworks,
        own=request.checks,
        entrypoint=options.entrypoint,
        deep=options.policy.deep,
        environment=request.environment,
        workloads=request.workloads,
        image_entrypoint=request.image.entrypoint,
        watcher=watcher,
        programs=programs,
    )


def _plugins() -> dict[str, Plugin]:
    """Returns those that have checks."""
    libraries = plugins.libraries().items()
    return plugins.frameworks() | {
        name: each for name, each in libraries if "framework" in each.data
    }


@cache
def suite_checks() -> SuiteChecks:
    """Returns today's checks."""
    found: SuiteChecks = {}
    for name, plugin in _plugins().items():
        try:
            found[name] = [check.spec for check in load_checks(name, plugin.package)]
        except Exception as error:  # it is somebody else's code
            raise plugin.broken(f"its checks cannot be loaded: {error}") from error
        if len({spec.name for spec in found[name]}) < len(found[name]):
            raise plugin.broken("two of its checks have one name")
    return found


@cache
def suite_files() -> dict[str, bytes]:
    """Collects the suite and each plugin's adapter and checks, under their own module names."""
    folder = Path(suite.__file__).parent
    files = {name: (folder / name).read_bytes() for name in ("start", "activate")}
    modules = {f"imagesmith/suite/{p.relative_to(folder)}": p for p in folder.rglob("*.py")}
    for plugin in _plugins().values():
        globs = ("adapter.py", "checks*.py", "sweep.py")
        for path in (path for glob in globs for path in plugin.folder.glob(glob)):
            modules[f"{plugin.package.replace('.', '/')}/{path.name}"] = path
    for name in sorted(modules):
        files[name] = modules[name].read_bytes()
        for package in PurePosixPath(name).parents[:-1]:
            files.setdefault(f"{package}/__init__.py", b"")
    return files


def has_sweep(framework: str) -> bool:
    plugin = plugins.frameworks().get(framework)
    return bool(plugin and (plugin.folder / "sweep.py").exists())


def _plugin_settings() -> dict[str, dict[str, Any]]:
    return {
        name: {
            "package": plugin.package,
            "module": plugin.module,
            "framework": plugin.data["framework"] if name in plugins.libraries() else None,
            "packages": plugin.data.get("packages", []),
            "checks_since": plugin.data.get("checks_since", "0"),
            "has_sweep": has_sweep(name),
        }
        for name, plugin in _plugins().items()
    }


def _load_settings() -> dict[str, Any]:
    """Returns the facts that the load check takes."""
    nvidia = (glob.replace("*", "[^/]*") for glob in table("scan")["nvidia"])
    skip = [row["files"] for row in scan_rows().values()]
    skip += [*table("scan")["unused"], rf"/({'|'.join(nvidia)})(-\w+)?\.so[^/]*$"]
    known = [(glob, facts) for facts in every_library() for glob in facts.packages]
    return {
        "skip": "|".join(skip),
        "extensible": [name for name, row in scan_rows().items() if "linked_as" in row],
        "imports": {glob: facts.imports for glob, facts in known if facts.imports},
        "opens": {glob: facts.opens for glob, facts in known if facts.opens and not facts.preloads},
    }


@cache
def suite_hash() -> str:
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in suite_files().items()}
    settings = [_plugin_settings(), _load_settings(), list(bundled("slow_paths"))]
    text = json.dumps([digests, watcher_hash(), *settings])
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def job_files(job: Job, token: str) -> dict[str, bytes]:
    """Returns all that a run needs, by paths below HOME."""
    files, own = dict(suite_files()), []
    for file in job.own:
        folder = CHECKS_FOLDER
        if file.source:
            folder = "own"
            files[f"own/{file.name}.py"] = file.source
        own.append(user_checks_entry(file.without_source()) | {"path": f"{folder}/{file.name}.py"})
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
        "variables": list(bundled("slow_paths")),
        "own": own,
        "harvest": job.harvest and job.harvest.folder,
        "deep": job.deep,
        "environment": job.environment,
        "has_workloads": bool(job.workloads),
    }
    if job.watcher:
        files |= {f"{WATCHER}/{name}": data for name, data in job.watcher.items()}
        files[f"{WATCHER}/job"] = _watchers_job(job, token)
    return files | {"job.json": json.dumps(settings).encode()}


def _watchers_job(job: Job, token: str) -> bytes:
    """Returns the file that watcher/native/job.c reads."""
    facts = bundled("watcher")
    entries: list[tuple[str, Iterable[object]]] = [
        ("token", [token]),
        ("gpu", filter(None, [job.gpu])),
        ("find_arch", filter(None, [job.find_arch])),
        ("scratch", [SCRATCH]),
        ("driver_folder", [DRIVER_FOLDER]),
        ("entrypoint", job.image_entrypoint),
        ("always_entrypoint", [1] if job.entrypoint == "use" else []),
        ("cupti", cupti_files()),
        ("cache", CACHES),
        ("by_design", facts["by_design"].values()),
        ("prober", facts["probers"]),
        ("program", job.programs or ()),
    ]
    for each in job.workloads:
        given = each.inputs.variables.items()
        entries += [
            ("workload", [each.workload.name]),
            ("command", each.workload.command),
            ("exercise", each.workload.exercise),
            ("variable", [name if value is None else f"{name}={value}" for name, value in given]),
            ("timeout", [each.workload.timeout or job.timeout]),
        ]
    return os.fsencode("".join(f"{key}\0{value}\0" for key, values in entries for value in values))


def user_checks_entry(file: UserChecks) -> dict[str, Any]:
    """Describes a file of the user's checks as the suite takes it."""
    uses_ptx = file.framework != NO_FRAMEWORK and is_all_ptx(file.framework)
    return vars(file) | {"component": file.framework if uses_ptx else None}


def in_home(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{HOME}/{name}": data for name, data in files.items()}


def watcher_part(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Returns the watcher's programs among a job's files. They are the same for every job."""
    return {
        n: data
        for n, data in files.items()
        if n.startswith(f"{WATCHER}/") and n != f"{WATCHER}/job"
    }
