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
    """One row of an audit. It can be opened, unless it has refusals or an error."""

    name: str
    gpus: tuple[FleetGpu, ...]
    open: Callable[[], Opened] | None = None
    kind: str = ""  # if it is yet to be built
    waive: tuple[str, ...] = ()  # by its matrix
    unread: tuple[Finding, ...] = ()  # what only a build can show
    refusals: tuple[Finding, ...] = ()  # why no such image can be built
    error: ImagesmithError | None = None
    is_match: bool = False  # of a glob


class Subjects:
    def __init__(
        self,
        gpus: Sequence[FleetGpu],
        driver: str | None,
        platform: str | None,
        engine_name: str,
        progress: Progress,
    ) -> None:
        self._named, self._driver, self._platform = with_driver(gpus, driver), driver, platform
        self._engine_name, self._progress = engine_name, progress
        self._reader = TargetReader(platform or "linux/amd64", self._engine_if_any)

    def close(self) -> None:
        self._reader.close()

    def require_gpus(self) -> tuple[FleetGpu, ...]:
        """Returns those that are named, or else this host's."""
        return self._named or self._of_this_host

    @cached_property
    def _of_this_host(self) -> tuple[FleetGpu, ...]:
        from imagesmith.gpu.discovery import find_gpus  # slow to import

        return with_driver(map(FleetGpu, find_gpus().default_archs()), self._driver)

    def of_target(self, target: str, needs_gpus: bool = True) -> list[Subject]:
        path = paths.expanded(target)
        if path.is_file() and _LIST_OF_PACKAGES.fullmatch(path.name):
            return self._of_cells(target, "project", Cells(requirements=(path.absolute(),)))
        if path.is_file() and path.suffix in (".yaml", ".yml"):
            return self._of_cells(target, "matrix", Cells(matrix=target))
        if "==" in target and not path.exists():
            return self.of_package(target)
        gpus = self.require_gpus() if needs_gpus else self._named
        if path.is_file() and path.suffix == ".lock":
            return self._planned(gpus).of_lock(target, path)
        if is_glob(target):
            names = self._reader.matches_of(target)
            return [
                Subject(name, gpus, partial(self._reader.open_remote, name), is_match=True)
                for name in names
            ]
        return [Subject(target, gpus, partial(self._reader.open, target))]

    def of_package(self, text: str) -> list[Subject]:
        try:
            requirement = values.requirement(text)
        except ValueError as error:
            raise InputError(f"{error}.", "Give one such as xformers==0.0.31.") from None
        return self._of_cells(text, "package", Cells(pip=(requirement,)))

    def of_project(self, folder: str) -> list[Subject]:
        return self._of_cells(folder, "project", Cells(project=folder))

    def _of_cells(self, name: str, kind: str, cells: Cells) -> list[Subject]:
        cells = replace(cells, driver=self._driver)
        return self._planned(self._named).of_cells(name, kind, cells)

    def _planned(self, gpus: Sequence[FleetGpu]) -> "Planned":
        from imagesmith.workflows.planned import Planned  # slow to import

        return Planned(self._reader, gpus, self._platform, self._engine_name, self._progress)

    def _engine_if_any(self) -> "Engine | None":
        from imagesmith.engine.connect import connect  # slow to import

        try:
            return connect(self._engine_name, Network(), self._progress, may_download=False)
        except HostError:
            if self._engine_name != "auto":
                raise
            return None


def targets_in(path: Path) -> list[str]:
    """Reads a file with one target on each line. `#` starts a comment."""
    lines = read_text(path, "Give a file with one target on each line.").splitlines()
    targets = [re.sub(r"(^|\s)#.*", "", line).strip() for line in lines]
    if not any(targets):
        raise InputError(f"{path} lists no target.", "Put one on each line.")
    return list(filter(None, targets))
