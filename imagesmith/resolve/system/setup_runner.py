"""Runs a package's setup script for its metadata, in a container with no network and no secrets."""

import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.config.application import Exclusions
from imagesmith.config.context_files import source_files
from imagesmith.config.packages import name_in
from imagesmith.config.toml_file import read_toml
from imagesmith.engine import contexts
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.model.versions import numbers
from imagesmith.oci.image import Image
from imagesmith.plan.base_image import BaseImage, BasePython
from imagesmith.resolve.metadata import needs_an_engine
from imagesmith.resolve.source_package import read_folder
from imagesmith.resolve.system.apt_job import apt_job
from imagesmith.resolve.system.base_image import default_base, look_inside
from imagesmith.resolve.uv import Target, resolve

_HOME, _SCRATCH = "/imagesmith-source", "/imagesmith-scratch"
_LARGEST_FILE = 1 << 20  # a setup script reads no larger one
_MARK = "\n--- METADATA\n"


@dataclass
class SetupRunner:
    find_engine: Callable[[], Engine]
    base: str | None  # the matrix's, which serves if it has a Python
    network: Network
    wheelhouse: Path | None
    progress: Progress

    def __call__(self, folder: Path) -> str:
        try:
            engine = self.find_engine()
        except HostError as error:
            raise needs_an_engine(folder, str(error)) from None
        self.progress.notice(
            f"Running the setup script of {folder} in a container, to learn what it needs."
        )
        image, base, python = self._python
        sources = source_files(folder, folder, Exclusions())
        files = {
            f"{_HOME}/source/{name}": path.read_bytes()
            for name, path in sources.items()
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST_FILE
        }
        requires = read_folder("", sources).build_requires
        files |= self._tools(
            requires, Target(python.version, base.glibc, None, self.wheelhouse, base.platform)
        )
        files[f"{_HOME}/tools/backend.json"] = json.dumps(_backend(folder)).encode()
        files[f"{_HOME}/run"] = (paths.bundled("dockerfiles") / "steps/print-metadata").read_bytes()
        command = [python.path, "-B", f"{_HOME}/run", f"{_HOME}/source", f"{_HOME}/tools", _SCRATCH]
        printed, errors = engine.output_of(
            Sandbox(image.id, command, files=files, scratch=_SCRATCH)
        )
        if _MARK not in printed:
            raise UnsatisfiableError(
                f"The setup script in {folder} failed:\n{last_lines(errors or printed, 4)}",
                "Use another release of it, or a wheel. A folder with CUDA source can go under "
                "`extensions`, where its needs are not asked.",
                "setup-failed",
            )
        return printed.rpartition(_MARK)[2]

    @cached_property
    def _python(self) -> tuple[Image, BaseImage, BasePython]:
        engine = self.find_engine()
        image = engine.image(self.base) if self.base and "{" not in self.base else None
        if image and image.platform == str(host_platform()):
            base = look_inside(engine, self.base or "", image, host_platform())
            for python in (
                each for each in base.pythons.values() if numbers(each.version) >= (3, 9)
            ):
                return image, base, python
        image = self._debian_with_python(engine)
        base = look_inside(engine, "Debian", image, host_platform())
        return image, base, next(iter(base.pythons.values()))

    def _debian_with_python(self, engine: Engine) -> Image:
        base = default_base(engine, self.network, self.progress, host_platform())
        with scratch.scratch_dir() as folder:
            job = apt_job(base, ["python3"], Path(folder), self.network)
            image = engine.built(job, lambda line: None)
        contexts.remember("setup-python", image.id)  # so that `clean` knows it
        return image

    def _tools(self, requires: Sequence[str], target: Target) -> dict[str, bytes]:
        """Unpacks the wheels of the build backend. Compilers and frameworks are not needed."""
        large = [
            name
            for name in map(name_in, requires)
            if name in ("cmake", "ninja") or any(r.is_package(name) for r in recipes().values())
        ]
        target = replace(target, supplied=tuple(large), flags=("--only-binary=:all:",))
        files: dict[str, bytes] = {}
        for package in resolve(requires, target, self.network):
            with zipfile.ZipFile(package.fetch(self.network)[0]) as wheel:
                names = (
                    name for name in wheel.namelist() if not name.endswith("/") and ".." not in name
                )
                files |= {f"{_HOME}/tools/{name}": wheel.read(name) for name in names}
        return files


def _backend(folder: Path) -> dict[str, object]:
    path = folder / "pyproject.toml"
    system = read_toml(path).table("build-system") if path.is_file() else {}
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")
    return {"backend": backend, "path": system.get("backend-path", [])}
