"""Works out which cell a resolution of the user's packages leads to.

Where the tables lack a framework's release, this reads that release's wheels.
"""

from dataclasses import replace
from functools import cache, partial

from imagesmith.config.indexes import torch_build
from imagesmith.frameworks.recipe import Recipe, WheelFacts
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.contents import Release
from imagesmith.model.finding import Finding
from imagesmith.model.versions import LATEST, major, numbers, series, starts_with
from imagesmith.resolve import package_needs
from imagesmith.resolve.candidates.combine import FRAMEWORKS_TOGETHER
from imagesmith.resolve.candidates.fit import BUILD_AND_SEE
from imagesmith.resolve.candidates.offer import is_unlisted
from imagesmith.resolve.candidates.planner import Planner
from imagesmith.resolve.candidates.stated import frameworks_among
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.framework_fit import FrameworkRules, package_of
from imagesmith.resolve.image_stack import (
    ImageStack,
    OtherBuildError,
    UserPackages,
)
from imagesmith.resolve.libraries import Violation
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.session import Session
from imagesmith.resolve.uv import Resolution, Target
from imagesmith.resolve.wheel_facts import WheelReader


class Draft:
    """Holds uv's latest answer in a search, and what has been learnt of the cell's frameworks."""

    def __init__(
        self,
        session: Session,
        planner: Planner,
        wanted: Axes,
        driver: str | None,
        stated: Needs,
        target: Target,
    ) -> None:
        """Starts with no packages. The arguments are those of the `Search`."""
        self.target = target
        self.packages: Resolution = {}
        self.warnings: list[Finding] = []
        self.cell_for = cache(self._plan)
        self._session = session
        self._planner = planner
        self._wanted = wanted
        self._driver = driver
        self._stated = stated
        self._wheels = WheelReader(session, planner.offer, wanted.cuda, stated.torch_build)
        self._plain: set[str] = set()  # frameworks that are installed like any other package

    def _plan(self, needs: Needs) -> Cell | Excluded:
        """Returns the cell that the tables give for these needs."""
        return self._planner.with_needs(self._wanted, needs, self._driver)

    def needs(self) -> Needs:
        """Returns what uv's latest answer demands of the cell's axes."""
        frameworks = self._frameworks()
        needs = replace(
            self._stated,
            releases=tuple(map(self._release_of, frameworks)),
            python=series(self.target.python),
            wheel_facts=tuple(self._wheels.facts) or None,
        )
        torch = self.packages.get("torch")
        if torch and torch.origin:
            local = torch.version.partition("+")[2]
            cuda = torch_build(local).cuda or needs.cuda
            needs = replace(needs, torch_build=local, own_torch=True, cuda=cuda)
        wanted_major = major(self._wanted.cuda) if numbers(self._wanted.cuda) else None
        return package_needs.with_cuda(needs, self.packages, frameworks, wanted_major)

    def planned(self) -> Cell | Excluded:
        """Returns the cell that the tables give for uv's latest answer."""
        return self.cell_for(self.needs())

    def _frameworks(self) -> list[Recipe]:
        """Lists the image's frameworks: the matrix's, or else those among the packages."""
        if self._wanted.releases:
            return [recipes()[name] for name in self._wanted.frameworks]
        ignored = set(self._plain)
        if self._stated.torch_build == "cpu":
            ignored.add("torch")
        frameworks = frameworks_among(self.packages, self.target.files.requirements)
        return [recipe for recipe in frameworks if recipe.name not in ignored]

    def _release_of(self, recipe: Recipe) -> Release:
        """Returns a framework's release: the one that uv chose, unless the tables choose it."""
        stated = dict(self._stated.releases).get(recipe.name, LATEST)
        package = package_of(recipe, self.packages)
        tables_choose = stated != LATEST and not is_unlisted(recipe.name, stated)
        if package is None or (self._wanted.releases and tables_choose):
            return recipe.name, stated
        return recipe.name, ".".join(map(str, numbers(package.version)))

    # Releases that the tables lack

    def _unlisted_releases(self) -> list[Release]:
        """Lists the cell's framework releases whose builds the tables can only guess at."""
        releases = self.planned().axes.releases
        return [release for release in releases if is_unlisted(*release)]

    def _releases_to_read(self) -> list[Release]:
        """Lists the unlisted releases that come from an index, and not from an address."""
        own_torch = self.needs().own_torch
        return [r for r in self._unlisted_releases() if not (own_torch and r[0] == "torch")]

    def read_wheels(self) -> bool:
        """Reads the wheels that the cell needs facts about. Returns True if it learnt any."""
        releases = self._releases_to_read()
        if any(self._wheels.read_usual_wheel(release, self.target) for release in releases):
            return True
        # A framework that the packages chose is first limited to listed releases.
        is_excluded = isinstance(self.planned(), Excluded)
        if self._wanted.cuda == LATEST or (is_excluded and self._wanted.releases):
            return self.read_other_wheels()
        return False

    def read_other_wheels(self) -> bool:
        """Reads the builds beside the usual build. Returns True if it learnt of any."""
        releases = self._releases_to_read()
        return any(self._wheels.read_other_wheels(release, self.target) for release in releases)

    def learn_from_image(self, user: UserPackages) -> bool:
        """Pins the whole image, for unlisted frameworks such as JAX that fix no CUDA themselves.

        Returns True if the pins show another CUDA or cuDNN than the tables had guessed.
        """
        guessed = [r for r in self._unlisted_releases() if not self._wheels.has_facts_of(r)]
        cell = self.planned()
        if not guessed or isinstance(cell, Excluded):
            return False
        try:
            ImageStack(cell, self._planner.base, self._session).resolve(user)
        except OtherBuildError as error:
            for build in cell.builds:
                if (build.framework, build.version) in guessed:
                    self._wheels.facts.append(
                        WheelFacts(
                            build.framework, build.version, error.cuda, error.cudnn, build.local
                        )
                    )
            return True
        return False

    def with_outage(self, excluded: Excluded) -> Excluded:
        """Adds to a refusal that other builds might fit, if their index could not be read.

        If the matrix names the CUDA of such a build, the outage is raised instead.
        """
        outage = self._wheels.outage
        if outage is None:
            return excluded
        cuda = self._wanted.cuda
        if numbers(cuda) and not any(starts_with(f.cuda, cuda) for f in self._wheels.facts):
            raise outage
        message = "Another build may fit, but PyTorch's own index could not be read."
        remedy = "Check the network, or set IMAGESMITH_TORCH_INDEX_URL to a mirror of that index."
        finding = replace(outage.finding, message=message, remedy=remedy)
        return replace(excluded, reasons=(*excluded.reasons, finding))

    # Other ways to a cell

    def python_of_a_fitting_release(self) -> str | None:
        """Returns another Python, if the only releases that fit are too old for this Python."""
        needs = self.needs()
        if (
            self._wanted.releases
            or self.target.files.locked
            or isinstance(self.cell_for(needs), Cell)
        ):
            return None
        any_release = replace(needs, releases=tuple((name, LATEST) for name, _ in needs.releases))
        if isinstance(self.cell_for(any_release), Cell):
            return None
        planned = self.cell_for(replace(any_release, python=""))
        return planned.axes.python if isinstance(planned, Cell) else None

    def as_if_not_pinned(self, violation: Violation) -> Violation:
        """Returns a framework's violation with the better releases that the user's pin excludes."""
        planner = self._planner.without_pins_of(violation.package)
        cell_for = partial(planner.with_needs, self._wanted, driver=self._driver)
        for unpinned in FrameworkRules(cell_for, self.packages, self.needs()).violations():
            if unpinned.package == violation.package:
                return unpinned
        return violation

    def take_framework_as_plain(self, violation: Violation) -> bool:
        """Installs a framework as the files say, and adds nothing for it. False if none qualifies.

        That is for a release that is too old for its recipe, and for the last of several
        frameworks whose recipes agree on no CUDA. A framework in the matrix never qualifies.
        """
        releases = self.needs().releases
        names = [name for name, version in releases if not recipes()[name].builds(version)]
        if not names and violation.finding.subject == FRAMEWORKS_TOGETHER:
            names = [releases[-1][0]]
        if self._wanted.releases or not names:
            return False
        self._plain.update(names)
        for name in names:
            message = f"imagesmith does not know this {name}, and adds nothing for it."
            self.warnings.append(Finding("unknown", message, BUILD_AND_SEE))
        return True
