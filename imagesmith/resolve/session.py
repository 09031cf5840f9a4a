"""What one command resolves with: its lock, its indexes, and the answers that uv has given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util.network import Network
from imagesmith.config.packages import Packages, name_in
from imagesmith.config.pylock import unmet
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.progress import Progress
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import owners
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.conda.pip_part import resolve_beside_conda
from imagesmith.resolve.hidden_needs import hidden_needs
from imagesmith.resolve.lockfile import CondaEnvironment, LockFile, Package, platform_key
from imagesmith.resolve.metadata import SourceMetadata
from imagesmith.resolve.torch_index import with_folder_for
from imagesmith.resolve.uv import USUAL_RETRIES, Resolution, Resolved, Target
from imagesmith.resolve.wheel_code.store import WheelStore

_Question = tuple[tuple[str, ...], tuple[str, ...], Target]


@dataclass
class Uv:
    """Asks uv each question once, however many cells have the same question."""

    network: Network
    _answers: dict[_Question, Resolution | UnsatisfiableError] = field(default_factory=dict)
    # The errors of indexes that failed, by the folder of PyTorch's index. None is the main index.
    _outages: dict[str | None, HostError] = field(default_factory=dict)

    def resolve(
        self, requirements: Sequence[str], target: Target, constraints: Sequence[str] = ()
    ) -> Resolution:
        """Resolves requirements with uv. An index that has failed is not asked again."""
        question = (tuple(requirements), tuple(constraints), target)
        if question not in self._answers:
            earlier = self._answer_that_still_holds(question)
            self._answers[question] = earlier or self._ask_uv(requirements, target, constraints)
        answer = self._answers[question]
        if isinstance(answer, UnsatisfiableError):
            raise answer
        return answer

    def resolve_files(
        self,
        added: Sequence[str],
        files: Packages,
        target: Target,
        constraints: Sequence[str] = (),
    ) -> Resolution:
        """Resolves what the user's files ask for, together with `added` requirements of ours.

        Another tool's lock is taken exactly as it is.
        """
        constraints = [*constraints, *files.constraints]
        if not files.locked:
            return self.resolve([*added, *files.requirements], target, constraints)
        without_overrides = replace(target.files, overrides=())
        exact = replace(target, dependencies=False, files=without_overrides, preferred=())
        packages = self.resolve(files.locked, exact, files.constraints)
        missing = [*added, *unmet(files.requirements, files, target.platform.machine)]
        missing += hidden_needs(packages.values(), target, self.network)
        if missing:
            missing_names = set(map(name_in, missing))
            for text in files.locked:
                if "@" not in text:
                    constraints.append(text)
                elif name_in(text) in missing_names:
                    missing.append(text)
            packages = self.resolve(missing, target, constraints) | packages
        return dict(sorted(packages.items()))

    def _answer_that_still_holds(self, question: _Question) -> Resolution | None:
        """Returns an answer to the same question with fewer constraints, if it meets them all."""
        requirements, constraints, target = question
        for (old_requirements, old_constraints, old_target), answer in list(self._answers.items()):
            if isinstance(answer, UnsatisfiableError) or old_requirements != requirements:
                continue
            if old_target != target or not set(old_constraints) <= set(constraints):
                continue
            if all(meets(answer, text) for text in set(constraints) - set(old_constraints)):
                return answer
        return None

    def _ask_uv(
        self, requirements: Sequence[str], target: Target, constraints: Sequence[str]
    ) -> Resolution | UnsatisfiableError:
        """Runs uv, and returns its answer or the conflict. Trouble with the host is raised."""
        outage = self._outages.get(None) or self._outages.get(target.torch_index)
        if outage:
            raise outage
        try:
            packages = resolve_beside_conda(requirements, target, self.network, constraints)
        except UnsatisfiableError as error:
            return error
        except HostError as error:
            if error.finding.code == "index-unreachable":
                self._outages[target.torch_index] = error
            raise
        return {package.name: package for package in packages}


def meets(packages: Resolution, constraint: str) -> bool:
    """Returns True if the packages surely keep within a constraint."""
    requirement = Requirement(constraint)
    package = packages.get(name_in(constraint))
    if package is None:
        return True
    return not requirement.url and requirement.specifier.contains(package.version, prereleases=True)


@dataclass
class Session:
    """The lock, the indexes and the settings that all cells of one command are resolved with."""

    lock: LockFile
    network: Network
    wheelhouse: Path | None = None
    metadata: SourceMetadata = field(default_factory=SourceMetadata)
    progress: Progress = field(default_factory=Progress)
    retries: int = USUAL_RETRIES
    may_download: bool = True  # wheels, to read their GPU code
    # False where the command itself judges a release that cannot run, and so needs its image.
    refuses_unfit_code: bool = True
    is_trial: bool = False  # only whether the packages fit is wanted, and no pins or explanations

    @cached_property
    def wheels(self) -> WheelStore:
        """Returns what the session knows, and can learn, of the GPU code in wheels."""
        return WheelStore(self.network, self.progress, self.may_download)

    @cached_property
    def uv(self) -> Uv:
        """Returns the session's uv, which remembers its answers."""
        return Uv(self.network)

    def target(self, base: BaseImage, python: str, files: Packages, torch_build: str) -> Target:
        """Returns the target for an image. `torch_build` is torch's local version, or ""."""
        return Target(
            python,
            base.glibc,
            None if self.wheelhouse else torch_build or None,
            self.wheelhouse,
            base.platform,
            files=files,
            retries=self.retries,
            metadata=self.metadata,
        )

    def target_of(self, cell: Cell, base: BaseImage, python: str) -> Target:
        """Returns the target for a cell's image, which has this exact version of Python."""
        torch_build = cell.needs.torch_build
        for build in cell.builds:
            torch_build = build.local or torch_build
        if cell.needs.own_torch:
            torch_build = ""
        files = cell.extras.packages
        if files.torch_build.startswith("cu") and "torch" in cell.axes.frameworks:
            files = with_folder_for(files, cell.axes.cuda)
        return self.target(base, python, files, torch_build)

    def conda_python(self, python: str, base: BaseImage) -> str:
        """Returns the exact version that a Python such as 3.12 will have, from conda-forge.

        Until that is locked, patch 99 stands for the newest patch release.
        """
        key = platform_key(f"python{python}", base.platform)
        locked: CondaEnvironment | None = self.lock.get(lambda lock: lock.conda, key)
        if locked and numbers(locked.glibc) <= numbers(base.glibc):
            return locked.version_of("python")
        return f"{python}.99"

    def preferring(self, target: Target, pins: Iterable[str]) -> Target:
        """Returns the target with pins from an earlier lock, which uv keeps where it can.

        A pin that would keep a public package in place of a private package is dropped.
        """
        kept = list(pins)
        if not self.wheelhouse:
            kept = owners.without_shadowed_pins(kept, target.files, self.network)
        if not (target.torch_index or self.wheelhouse):
            kept = [pin.partition("+")[0] for pin in kept]  # the main index has no local versions
        return replace(target, preferred=tuple(kept))


def pins_of(packages: Iterable[Package | Resolved]) -> list[str]:
    """Returns NAME==VERSION for each package."""
    return [f"{package.name}=={package.version}" for package in packages]


def index_pins(packages: Iterable[Package | Resolved]) -> list[str]:
    """Returns NAME==VERSION for each package that comes from an index that a build uses."""
    return pins_of(package for package in packages if not package.origin)
