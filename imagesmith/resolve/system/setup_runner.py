"""Runs a package's setup script for its metadata, in a container with no network and no secrets."""

import email
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.message import Message
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.config.application import Exclusions
from imagesmith.config.context_files import source_files
from imagesmith.config.packages import name_in
from imagesmith.config.toml_file import read_toml
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.frameworks.registry import framework_of_package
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

_HOME = "/imagesmith-source"
_SCRATCH = "/imagesmith-scratch"
_LARGEST_FILE = 1 << 20  # a setup script reads no larger file
_MARK = "\n--- METADATA\n"
_STATE_ITS_NEEDS = (
    "To do without the script, state what it needs under [[tool.uv.dependency-metadata]]."
)


@dataclass
class SetupRunner:
    """Learns a source package's metadata from its own build backend. It connects on first use."""

    find_engine: Callable[[], Engine]
    base: str | None  # the matrix's base, which is used if it has or can get a Python
    network: Network
    wheelhouse: Path | None
    progress: Progress

    def __call__(self, folder: Path) -> str:
        """Returns the METADATA that the build backend of the source in `folder` writes."""
        try:
            engine = self.find_engine()
        except HostError as error:
            raise needs_an_engine(folder, str(error)) from None
        self.progress.notice(
            f"Running the setup script of {folder} in a container, to learn what it needs."
        )
        image, base, python = self._image_with_python
        sources = source_files(folder, folder, Exclusions())
        files = {}
        root = _checkout_around(folder)
        paths_to_copy = {folder / name: path for name, path in sources.items()}
        for parent in folder.parents:  # a script may read the version from above its folder
            if parent.is_relative_to(root):
                paths_to_copy |= {path: path for path in parent.glob("[!.]*")}
        for place, path in paths_to_copy.items():
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST_FILE:
                files[f"{_HOME}/source/{place.relative_to(root)}"] = path.read_bytes()
        target = Target(python.version, base.glibc, None, self.wheelhouse, base.platform)
        files |= self._backend_files(read_folder("", sources).build_requires, target)
        settings = _backend_settings(folder) | {"folder": str(folder.relative_to(root))}
        files[f"{_HOME}/tools/backend.json"] = json.dumps(settings).encode()
        files[f"{_HOME}/run"] = (paths.bundled("dockerfiles") / "steps/print-metadata").read_bytes()
        command = [python.path, "-B", f"{_HOME}/run", f"{_HOME}/source", f"{_HOME}/tools", _SCRATCH]

        def run(*stand_in_versions: str) -> Message:
            sandbox = Sandbox(
                image.id, [*command, *stand_in_versions], files=files, scratch=_SCRATCH
            )
            printed, errors = engine.output_of(sandbox)
            if _MARK not in printed:
                raise UnsatisfiableError(
                    f"The setup script in {folder} failed:\n{last_lines(errors or printed, 4)}",
                    f"Use another release of it, or a wheel. {_STATE_ITS_NEEDS}",
                    "setup-failed",
                )
            return email.message_from_string(printed.rpartition(_MARK)[2])

        metadata = run("99.0.0", "12.8")
        if metadata["Used-Stand-Ins"] == "True":
            _drop_what_stand_ins_decided(metadata, run("98.1.0", "13.0"), folder)
        return "".join(f"{key}: {value}\n" for key, value in metadata.items())

    @cached_property
    def _image_with_python(self) -> tuple[Image, BaseImage, BasePython]:
        """Returns the first image that has a Python which is new enough for setup scripts."""
        engine = self.find_engine()
        for image, base in self._candidate_images(engine):
            for python in base.pythons.values():
                if numbers(python.version) >= (3, 9):
                    return image, base, python
        raise HostError("No image has a Python to run a setup script with.", _STATE_ITS_NEEDS)

    def _candidate_images(self, engine: Engine) -> Iterator[tuple[Image, BaseImage]]:
        """Yields the matrix's base, then that base with apt's Python, and then Debian with it.

        Debian comes last, since a host that names its own base may not reach Docker Hub.
        """
        platform = host_platform()
        if self.base and "{" not in self.base:
            image = engine.image(self.base)
            if image and image.platform == str(platform):
                base = look_inside(engine, self.base, image, platform)
                yield image, base
                if base.has_apt and not (base.pythons or self.wheelhouse):
                    with suppress(HostError):  # its apt sources may be gone
                        yield self._with_apt_python(engine, base)
        debian = default_base(engine, self.network, self.progress, platform)
        yield self._with_apt_python(engine, debian)

    def _with_apt_python(self, engine: Engine, base: BaseImage) -> tuple[Image, BaseImage]:
        """Builds an image of the base with apt's python3, and looks inside that image."""
        with scratch.scratch_dir() as folder:
            job = apt_job(base, ["python3"], Path(folder), self.network)
            image = engine.built(job, lambda line: None)
        return image, look_inside(engine, base.name, image, base.platform)

    def _backend_files(self, requires: Sequence[str], target: Target) -> dict[str, bytes]:
        """Returns the files of the build backend's wheels, by their path in the container.

        Compilers and frameworks are left out, as metadata needs neither.
        """
        large = []
        for name in map(name_in, requires):
            if name in ("cmake", "ninja") or framework_of_package(name):
                large.append(name)
        target = replace(target, supplied=tuple(large), flags=("--only-binary=:all:",))
        files = {}
        for package in resolve(requires, target, self.network):
            with zipfile.ZipFile(package.fetch(self.network)[0]) as wheel:
                for name in wheel.namelist():
                    if not name.endswith("/") and ".." not in name:
                        files[f"{_HOME}/tools/{name}"] = wheel.read(name)
        return files


def _checkout_around(folder: Path) -> Path:
    """Returns the root of the git checkout in uv's cache that holds the folder, or the folder."""
    for candidate in (folder, *folder.parents):
        if candidate.is_relative_to(paths.cache_dir()) and (candidate / ".git").exists():
            return candidate
    return folder


def _drop_what_stand_ins_decided(metadata: Message, other: Message, folder: Path) -> None:
    """Removes each limit on a version that differs between two runs with other stand-ins.

    Such a limit only repeats the version of torch that the package is built with. Raises
    UnsatisfiableError if the runs differ in which packages they need without an extra.
    """
    texts, other_texts = metadata.get_all("Requires-Dist", []), other.get_all("Requires-Dist", [])
    other_names = set(map(name_in, other_texts))
    del metadata["Requires-Dist"]
    for text in texts:
        requirement = Requirement(text)
        if name_in(text) not in other_names and "extra" not in str(requirement.marker):
            raise UnsatisfiableError(
                f"Whether the source in {folder} needs {requirement.name} depends on the torch "
                "and the CUDA that it is built with, which are not chosen yet.",
                _STATE_ITS_NEEDS,
                "setup-failed",
            )
        if text not in other_texts:
            requirement.specifier = SpecifierSet()
        metadata["Requires-Dist"] = str(requirement)


def _backend_settings(folder: Path) -> dict[str, object]:
    """Returns the build backend that a folder's pyproject.toml names, and the backend's path."""
    path = folder / "pyproject.toml"
    system = read_toml(path).table("build-system") if path.is_file() else {}
    backend = system.get("build-backend", "setuptools.build_meta:__legacy__")
    return {"backend": backend, "path": system.get("backend-path", [])}
