"""The files that are copied into a container: the suite, and one job for it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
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
from imagesmith.model.record import SuiteChecks
from imagesmith.model.verdict import UserChecks
from imagesmith.runners.interface import Request
from imagesmith.suite.catalog import load_checks

HOME = "/imagesmith-suite"
SCRATCH = "/imagesmith-scratch"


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


def job_for(request: Request) -> Job:
    options = request.options
    return Job(
        python=options.interpreter,
        timeout=options.timeout,
        only=options.policy.frameworks,
        own=request.checks,
        entrypoint=options.entrypoint,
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
    files = {"start": (folder / "start").read_bytes()}
    modules = {f"imagesmith/suite/{p.relative_to(folder)}": p for p in folder.rglob("*.py")}
    for plugin in _plugins().values():
        for path in (*plugin.folder.glob("adapter.py"), *plugin.folder.glob("checks*.py")):
            modules[f"{plugin.package.replace('.', '/')}/{path.name}"] = path
    for name in sorted(modules):
        files[name] = modules[name].read_bytes()
        for package in PurePosixPath(name).parents[:-1]:
            files.setdefault(f"{package}/__init__.py", b"")
    return files


def _plugin_settings() -> dict[str, dict[str, str | None]]:
    return {
        name: {
            "package": plugin.package,
            "module": plugin.module,
            "framework": plugin.data["framework"] if name in plugins.libraries() else None,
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
    text = json.dumps([digests, _plugin_settings(), _load_settings(), list(bundled("slow_paths"))])
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def job_files(job: Job, token: str) -> dict[str, bytes]:
    """Returns all that a run needs, by paths below HOME."""
    files, own = dict(suite_files()), []
    for file in job.own:
        folder = CHECKS_FOLDER
        if file.source:
            folder = f"{HOME}/own"
            files[f"own/{file.name}.py"] = file.source
        own.append(user_checks_entry(file.without_source()) | {"path": f"{folder}/{file.name}.py"})
    settings = {
        "token": token,
        "gpu": job.gpu,
        "python": job.python,
        "timeout": job.timeout,
        "lanes": job.lanes,
        "scratch": SCRATCH,
        "driver_folder": DRIVER_FOLDER,
        "only": job.only,
        "find_arch": job.find_arch,
        "plugins": _plugin_settings(),
        "loading": _load_settings(),
        "variables": list(bundled("slow_paths")),
        "own": own,
        "harvest": job.harvest and job.harvest.folder,
    }
    return files | {"job.json": json.dumps(settings).encode()}


def user_checks_entry(file: UserChecks) -> dict[str, Any]:
    """Describes a file of the user's checks as the suite takes it."""
    return vars(file) | {"component": file.framework if is_all_ptx(file.framework) else None}


def in_home(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{HOME}/{name}": data for name, data in files.items()}
