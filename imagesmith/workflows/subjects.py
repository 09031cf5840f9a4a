"""Turns the names that `scan` and `diff` are given into things to read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith._util.text_files import read_text
from imagesmith.config import values
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, with_driver
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.scan.targets import Opened, TargetReader, is_glob

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine
    from imagesmith.workflows.planned import Planned

_LIST_OF_PACKAGES = re.compile(r"uv\.lock|poetry\.lock|environment.*\.ya?ml|.*\.(txt|in|toml)")


@dataclass(frozen=True)
class Subject:
    """One thing to scan: one row of an audit. With refusals or an error, it has no `open`."""

    name: str
    gpus: tuple[FleetGpu, ...]
    open: Callable[[], Opened] | None = None
    kind: str = ""  # such as "matrix" or "package"; empty unless the image is yet to be built
    waive: tuple[str, ...] = ()  # what its matrix waives
    unread: tuple[Finding, ...] = ()  # the parts that only a build can show
    refusals: tuple[Finding, ...] = ()  # why no such image can be built
    error: ImagesmithError | None = None
    is_match: bool = False  # a glob matched the name


class Subjects:
    """Finds the things to scan for each name that a user gives. Close it after the scans."""

    def __init__(
        self,
        gpus: Sequence[FleetGpu],
        driver: str | None,
        platform: str | None,
        engine_name: str,
        progress: Progress,
    ) -> None:
        """Stores the settings. `driver` is for each GPU that names no driver of its own."""
        self._named_gpus = with_driver(gpus, driver)
        self._driver = driver
        self._platform = platform
        self._engine_name = engine_name
        self._progress = progress
        self._reader = TargetReader(platform or "linux/amd64", self._connect_if_possible)

    def close(self) -> None:
        """Releases the connections and files that the reader of targets has opened."""
        self._reader.close()

    def require_gpus(self) -> tuple[FleetGpu, ...]:
        """Returns the GPUs that the user named, or else this host's. Raises if there are none."""
        return self._named_gpus or self._host_gpus

    def of_target(self, target: str, needs_gpus: bool = True) -> list[Subject]:
        """Returns the things to scan for a target: an image, a glob, a package, a file or a folder.

        A glob, a matrix or a lock may give several. Without `needs_gpus`, an image or a file is
        returned even if no GPU is known.
        """
        path = paths.expanded(target)
        if path.is_file() and _LIST_OF_PACKAGES.fullmatch(path.name):
            return self._of_cells(target, "project", Cells(requirements=(path.absolute(),)))
        if path.is_file() and path.suffix in (".yaml", ".yml"):
            return self._of_cells(target, "matrix", Cells(matrix=target))
        if "==" in target and not path.exists():
            return self.of_package(target)
        gpus = self.require_gpus() if needs_gpus else self._named_gpus
        if path.is_file() and path.suffix == ".lock":
            return self._planned(gpus).of_lock(target, path)
        if is_glob(target):
            return [
                Subject(name, gpus, partial(self._reader.open_remote, name), is_match=True)
                for name in self._reader.matches_of(target)
            ]
        return [Subject(target, gpus, partial(self._reader.open, target))]

    def of_package(self, text: str) -> list[Subject]:
        """Returns a subject for each image that would be built for one requirement."""
        try:
            requirement = values.requirement(text)
        except ValueError as error:
            raise InputError(f"{error}.", "Give one such as xformers==0.0.31.") from None
        return self._of_cells(text, "package", Cells(pip=(requirement,)))

    def of_project(self, folder: str) -> list[Subject]:
        """Returns a subject for each image that would be built for the project in the folder."""
        return self._of_cells(folder, "project", Cells(project=folder))

    def _of_cells(self, name: str, kind: str, cells: Cells) -> list[Subject]:
        """Returns a subject for each image that `build` would make with these options."""
        cells = replace(cells, driver=self._driver)
        return self._planned(self._named_gpus).of_cells(name, kind, cells)

    def _planned(self, gpus: Sequence[FleetGpu]) -> "Planned":
        """Returns the helper that finds the subjects of images which are yet to be built."""
        from imagesmith.workflows.planned import Planned  # slow to import

        return Planned(self._reader, gpus, self._platform, self._engine_name, self._progress)

    @cached_property
    def _host_gpus(self) -> tuple[FleetGpu, ...]:
        """Returns one GPU for each arch in this host. Raises if the host shows none."""
        from imagesmith.gpu.discovery import find_gpus  # slow to import

        return with_driver(map(FleetGpu, find_gpus().default_archs()), self._driver)

    def _connect_if_possible(self) -> "Engine | None":
        """Connects to the engine. Returns None if none answers, unless the user named one."""
        from imagesmith.engine.connect import connect  # slow to import

        try:
            return connect(self._engine_name, Network(), self._progress, may_download=False)
        except HostError:
            if self._engine_name != "auto":
                raise
            return None


def read_target_list(path: Path) -> list[str]:
    """Reads a file with one target on each line. `#` starts a comment."""
    targets = []
    for line in read_text(path, "Give a file with one target on each line.").splitlines():
        target = re.sub(r"(^|\s)#.*", "", line).strip()
        if target:
            targets.append(target)
    if not targets:
        raise InputError(f"{path} lists no target.", "Put one on each line.")
    return targets
