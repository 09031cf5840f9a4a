"""Gets a cell's versions and pins: from the lock where that is current, or else from the index.

Nothing here writes the lock, so `plan` changes no file.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from imagesmith import __version__
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.tables import table
from imagesmith.config.extras import Extras
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import asked, owners
from imagesmith.resolve.candidates.offer import is_unlisted
from imagesmith.resolve.candidates.planner import Planner, prefer_host
from imagesmith.resolve.cell import Cell, Excluded, PinnedStack
from imagesmith.resolve.image_stack import ImageStack, UserPackages
from imagesmith.resolve.local import local_sources
from imagesmith.resolve.lockfile import Choice, Refusal, Stack
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.search import Search
from imagesmith.resolve.session import Session, index_pins
from imagesmith.resolve.stacks import WHEELHOUSE_SUFFIX
from imagesmith.resolve.uv import name_at
from imagesmith.scan.cache import rules_hash


@dataclass(frozen=True)
class _Question:
    """One combination of the matrix, whose packages may change its versions."""

    planner: Planner
    wanted: Axes
    from_files: Cell | Excluded  # the cell as the tables and the user's files alone give it

    @cached_property
    def stated(self) -> Needs | Finding:
        """Returns what the files demand outright, or how they contradict the matrix."""
        return self.planner.stated.needs(self.wanted)

    @property
    def needs_the_index(self) -> bool:
        """Returns True if the index may know better than the tables and the files do."""
        packages = self.planner.extras.packages
        if is_tegra(self.wanted.arch):  # its JetPack fixes everything but the packages' names
            return isinstance(self.from_files, Cell) and bool(packages.unnamed)
        has_unlisted = any(is_unlisted(*release) for release in self.from_files.axes.releases)
        if packages.is_empty and not has_unlisted:
            return False
        if isinstance(self.stated, Finding):
            return False
        return has_unlisted or isinstance(self.from_files, Cell) or not self.wanted.releases

    @cached_property
    def extras(self) -> Extras:
        """Returns the user's additions to this combination's image."""
        wanted = self.wanted
        return self.planner.extras.for_image(wanted.frameworks, bool(wanted.releases))[0]

    @cached_property
    def digest(self) -> str:
        """Hashes all that the files ask for. An entry in the lock is current while this holds."""
        return digest_of_extras(self.extras)


def digest_of_extras(extras: Extras) -> str:
    """Hashes all that the user's files ask for in one image."""
    folders = [(name, source.compiles) for name, source in local_sources(extras).items()]
    extensions = [extension.name for extension in extras.extensions]
    return asked.all_that_is_asked(extras.packages, [folders, extensions])


class Lookup:
    """Answers from the lock or from the index, and remembers what the index said."""

    def __init__(self, session: Session, pins_plain_cells: bool) -> None:
        """Without `pins_plain_cells`, a cell that the tables fix alone gets no pins."""
        self._session = session
        self._lock = session.lock
        self._pins_plain_cells = pins_plain_cells
        self._searched: dict[tuple[str, str], Choice | Refusal] = {}  # by key and base
        self._user_packages: dict[tuple[str, str], UserPackages] = {}  # by key and base
        self._new_stacks: dict[str, PinnedStack] = {}
        self._failures: dict[tuple[str, str], ImagesmithError] = {}  # by task and base
        self._incomplete: set[str] = set()  # the keys of refusals that lacked an index

    @property
    def new_outcomes(self) -> dict[str, Choice | Refusal]:
        """Returns every choice and refusal that this run has got from the index, by key."""
        outcomes = {}
        for (key, _), outcome in self._searched.items():
            if key not in self._incomplete:
                outcomes[key] = outcome
        return outcomes

    def choose(
        self, planner: Planner, wanted: Axes, from_files: Cell | Excluded
    ) -> Cell | Excluded:
        """Returns the cell with the versions that its packages need.

        If the packages cannot be resolved, the cell keeps the versions that the files alone give,
        and carries the error. If the files alone exclude it, a failed index is named first.
        """
        question = _Question(planner, wanted, from_files)
        if not question.needs_the_index:
            return from_files
        try:
            return self._choose_for_host(question)
        except InputError:
            raise
        except ImagesmithError as error:
            if isinstance(from_files, Excluded):
                return _with_outage(from_files, error)
            return _with_error(from_files, error, "Its packages may change this image's versions.")

    def as_locked(
        self, planner: Planner, wanted: Axes, from_files: Cell | Excluded
    ) -> Cell | Excluded:
        """Returns the cell as the lock has it, or else as the files give it. Runs no uv."""
        question = _Question(planner, wanted, from_files)
        if not question.needs_the_index:
            return from_files
        host_driver = planner.host_driver(wanted)
        with suppress(HostError):  # a private index may be asked whether it owns a package
            if host_driver:
                for_host = self._locked_outcome(question, host_driver)
                if isinstance(for_host, Cell):
                    return for_host
            return self._locked_outcome(question, planner.named_driver(wanted)) or from_files
        return from_files

    def pin(self, cell: Cell, base: BaseImage) -> Cell:
        """Returns the cell with the exact packages of its image, or with the error."""
        is_plain = cell.extras.packages.is_empty and not cell.choice
        if cell.unresolved or cell.extras.dockerfile or (is_plain and not self._pins_plain_cells):
            return cell
        try:
            return replace(cell, pinned=self._pin(ImageStack(cell, base, self._session)))
        except InputError:
            raise
        except ImagesmithError as error:
            return _with_error(cell, error, "Its packages are not pinned.")

    def discard_unused_wheels(self, cells: Iterable[Cell]) -> None:
        """Deletes the wheels that were downloaded to be read, and that no cell installs."""
        hashes: set[str] = set()
        for cell in cells:
            for package in cell.pinned.stack.packages if cell.pinned else ():
                hashes.update(file.sha256 for file in package.files)
            if cell.conda:
                hashes.update(package.sha256 for package in cell.conda.locked.packages)
        self._session.wheels.discard_downloads(hashes)

    def _choose_for_host(self, question: _Question) -> Cell | Excluded:
        """Chooses for the named driver. With none, prefers what this host's driver runs."""
        planner, wanted = question.planner, question.wanted
        host_driver = None if is_tegra(wanted.arch) else planner.host_driver(wanted)
        if host_driver and not self._locked_outcome(question, None):
            for_host = self._locked_outcome(question, host_driver)
            if isinstance(for_host, Cell):
                return for_host
        anywhere = self._choose_for_driver(question, planner.named_driver(wanted))
        if host_driver is None or isinstance(anywhere, Excluded) or not anywhere.choice:
            return anywhere
        same_releases = planner.with_needs(wanted, anywhere.needs, host_driver)
        floor = anywhere.driver_floor or host_driver
        if isinstance(same_releases, Cell) and at_least(host_driver, floor):
            if self._lock.frozen:
                return anywhere
            return replace(same_releases, choice=anywhere.choice)
        if self._lock.frozen and not self._locked_outcome(question, host_driver):
            return prefer_host(same_releases, anywhere)
        return prefer_host(self._choose_for_driver(question, host_driver), anywhere)

    def _choose_for_driver(self, question: _Question, driver: str | None) -> Cell | Excluded:
        """Returns the outcome under one driver: from the lock, or else from a search."""
        locked = self._locked_outcome(question, driver)
        if locked:
            return locked
        key = self._keys(question, driver)[-1]
        if self._lock.frozen:
            raise self._lock.outdated(key)
        on_base = (key, question.planner.base.name)
        if on_base not in self._searched:
            with self._working_on(key, question.planner.base):
                self._searched[on_base] = self._search(question, driver, key)
        return _apply(self._searched[on_base], key, question, driver)

    def _keys(self, question: _Question, driver: str | None) -> list[str]:
        """Lists the lock's keys for a combination. The last key is the one for a new entry."""
        key = question.wanted.image
        if driver:
            key += f"@{driver}"
        if self._session.wheelhouse:
            return [key, key + WHEELHOUSE_SUFFIX]
        return [key]

    def _locked_outcome(self, question: _Question, driver: str | None) -> Cell | Excluded | None:
        """Returns what the lock has for a combination, or None if it has nothing current."""
        keys = self._keys(question, driver)
        choices = self._locked_choices(keys)
        for key, choice in choices.items():
            if choice.asked == question.digest:
                planned = _apply(choice, key, question, driver)
                if isinstance(planned, Cell) and self._has_the_right_indexes(planned):
                    return planned
        refusal = self._lock.get(lambda lock: lock.refusals, keys[-1])
        if refusal and self._is_current(refusal, question):
            return _apply(refusal, keys[-1], question, driver)
        if not choices and self._is_locked_without_a_choice(question):
            return question.from_files
        return None

    def _locked_choices(self, keys: list[str]) -> dict[str, Choice]:
        """Returns the choices that the lock has under these keys, current or not."""
        choices = {}
        for key in keys:
            choice = self._lock.get(lambda lock: lock.choices, key)
            if choice:
                choices[key] = choice
        return choices

    def _locked_stack(self, name: str) -> Stack | None:
        """Returns the lock's stack with this name, current or not."""
        stack = self._lock.get(lambda lock: lock.stacks, name)
        if self._session.wheelhouse:
            return self._lock.get(lambda lock: lock.stacks, name + WHEELHOUSE_SUFFIX) or stack
        return stack

    def _is_locked_without_a_choice(self, question: _Question) -> bool:
        """Returns True if the lock has a current stack from a release that stored no choice."""
        cell = question.from_files
        if isinstance(cell, Excluded) or not question.wanted.releases:
            return False
        if cell.extras.packages.unnamed:
            return False
        request = ImageStack(cell, question.planner.base, self._session).request
        pinned = request.find_in(self._lock)
        return pinned is not None and not pinned.stack.is_chosen

    def _has_the_right_indexes(self, cell: Cell) -> bool:
        """Returns False if the cell was locked with packages that other indexes own now."""
        stack = self._lock.get(lambda lock: lock.stacks, cell.stack)
        files, network = cell.extras.packages, self._session.network
        return stack is None or owners.is_from_the_right_indexes(stack, files, network)

    def _is_current(self, refusal: Refusal, question: _Question) -> bool:
        """Returns True if a locked refusal holds. Only a frozen lock outlasts new rules."""
        if refusal.asked != question.digest:
            return False
        if self._lock.frozen:
            return True
        is_for_a_package = any(reason.package for reason in refusal.reasons)
        if is_for_a_package and not self._session.refuses_unfit_code:
            return False  # the command wants to judge that package itself
        return refusal.rules == self._rules_digest(question.planner)

    def _rules_digest(self, planner: Planner) -> str:
        """Hashes what a refusal depends on, apart from the user's packages and the index."""
        base = planner.base
        of_base = [base.glibc, base.gcc, base.cuda, base.required_cuda, "nvcc" in base.commands]
        tables = [table(name) for name in ("archs", "cudnn", "toolkits", *recipes())]
        variables = [item for item in planner.matrix.env.items() if item[0].startswith("NVIDIA_")]
        data_centre = sorted(planner.matrix.data_centre)
        of_code = [sorted(planner.matrix.waive), rules_hash("imagesmith.resolve.wheel_code.rules")]
        return asked.digest_of([__version__, of_base, tables, variables, data_centre, of_code])

    def _search(self, question: _Question, driver: str | None, key: str) -> Choice | Refusal:
        """Runs the loop over uv for one combination, and returns the outcome as the lock has it."""
        session, planner, extras = self._session, question.planner, question.extras
        stated = question.stated
        assert isinstance(stated, Needs)
        from_source: list[str] = []
        for recipe in recipes().values():
            from_source += recipe.source_packages
        supplied = [folder.name for folder in extras.packages.folders]
        supplied += [extension.name for extension in extras.extensions]
        python = planner.pythons(question.wanted)[0]
        target = session.target(planner.base, python, extras.packages, stated.torch_build)
        target = replace(target, from_source=tuple(from_source), supplied=tuple(supplied))

        names = tuple(name_at(url, target, session.network) for url in extras.packages.unnamed)
        if is_tegra(question.wanted.arch):
            return Choice(asked=question.digest, needs=Needs(names=names))
        extras = replace(extras, packages=extras.packages.named(names))
        target = replace(target, files=extras.packages)
        target = session.preferring(target, self._earlier_pins(question, driver))
        stated = replace(stated, names=names)
        search = Search(session, planner, question.wanted, driver, stated, target)
        outcome = search.run(local_sources(extras))
        if isinstance(outcome, Cell):
            self._user_packages[key, planner.base.name] = search.user_packages
            return Choice(asked=question.digest, needs=outcome.needs)
        if any(reason.code == "index-unreachable" for reason in outcome.reasons):
            self._incomplete.add(key)
        return Refusal(
            asked=question.digest,
            rules=self._rules_digest(planner),
            releases=outcome.axes.releases,
            cuda=outcome.axes.cuda,
            python=outcome.axes.python,
            reasons=outcome.reasons,
        )

    def _earlier_pins(self, question: _Question, driver: str | None) -> list[str]:
        """Returns the pins that an outdated lock has for a combination, to keep where possible."""
        pins: list[str] = []
        earlier_cell = question.from_files
        for key, choice in self._locked_choices(self._keys(question, driver)).items():
            pins = list(choice.needs.limits)
            for name, version in choice.needs.releases:
                if name in recipes() and numbers(version):
                    pins.append(f"{recipes()[name].package}=={version}")
            earlier_cell = _as_chosen_earlier(choice, key, question, driver)
        stack = self._locked_stack(earlier_cell.stack) if isinstance(earlier_cell, Cell) else None
        return index_pins(stack.packages) if stack else pins

    def _pin(self, image: ImageStack) -> PinnedStack | None:
        """Returns an image's packages: from the lock, from another cell, or else from uv.

        A trial gets None. Its packages are resolved only to raise any conflict.
        """
        request, cell = image.request, image.cell
        pinned = request.find_in(self._lock)
        if pinned:
            image.require_all_hashes(pinned.stack.packages)
            return pinned
        if self._lock.frozen:
            raise self._lock.outdated(request.new_key)
        pinned = self._new_stacks.get(request.name)
        if pinned and request.is_met_by(pinned.stack):
            return pinned
        user = self._user_packages.get((cell.choice[0], image.base.name)) if cell.choice else None
        outdated = self._locked_stack(cell.stack)
        earlier = index_pins(outdated.packages) if outdated else []
        if user and not earlier:
            earlier = list(user.target.preferred)
        with self._working_on(cell.stack, image.base):
            if self._session.is_trial:
                image.resolve_packages(user, earlier)
                return None
            pinned = image.resolve(user, earlier)
        self._new_stacks[request.name] = pinned
        return pinned

    @contextmanager
    def _working_on(self, task: str, base: BaseImage) -> Iterator[None]:
        """Shows a task as resolving while the block runs. A task that has failed fails again."""
        if (task, base.name) in self._failures:
            raise self._failures[task, base.name]
        progress = self._session.progress
        title = task.partition("~")[0]  # the rest is a hash of the project's own lock
        progress.stage(title, "resolving")
        try:
            yield
        except ImagesmithError as error:
            self._failures[task, base.name] = error
            progress.done(title, "error")
            raise
        progress.done(title, "resolved")


def _apply(
    outcome: Choice | Refusal, key: str, question: _Question, driver: str | None
) -> Cell | Excluded:
    """Turns a choice or a refusal, as the lock has it under `key`, into a cell or an exclusion."""
    wanted, from_files = question.wanted, question.from_files
    if isinstance(outcome, Refusal):
        axes = replace(wanted, releases=outcome.releases, cuda=outcome.cuda, python=outcome.python)
        return Excluded(axes, outcome.reasons)
    planned: Cell | Excluded
    if is_tegra(wanted.arch) and isinstance(from_files, Cell):
        packages = from_files.extras.packages.named(outcome.needs.names)
        extras = replace(from_files.extras, packages=packages)
        planned = replace(from_files, extras=extras, needs=outcome.needs)
    else:
        planned = question.planner.with_needs(wanted, outcome.needs, driver)
    if isinstance(planned, Excluded):
        return planned
    return replace(planned, choice=(key, outcome.asked))


def _as_chosen_earlier(
    choice: Choice, key: str, question: _Question, driver: str | None
) -> Cell | Excluded:
    """Returns the cell of an outdated choice, whose addresses may no longer be the files'."""
    needs = replace(choice.needs, names=())
    return _apply(Choice(asked=choice.asked, needs=needs), key, question, driver)


def _with_outage(excluded: Excluded, error: ImagesmithError) -> Excluded:
    """Puts trouble with the host before the other reasons, which an index might have overruled."""
    if not isinstance(error, HostError):
        return excluded
    message = f"The packages could not be resolved, so only your files were judged. {error}"
    return replace(excluded, reasons=(replace(error.finding, message=message), *excluded.reasons))


def _with_error(cell: Cell, error: ImagesmithError, consequence: str) -> Cell:
    """Returns the cell with the error that kept its packages from being resolved.

    Trouble with the host says nothing about the cell, so a plan shows that only as a warning.
    """
    warnings = cell.warnings
    if isinstance(error, HostError):
        warnings += (replace(error.finding, message=f"{consequence} {error}"),)
    return replace(cell, unresolved=error, warnings=warnings)
