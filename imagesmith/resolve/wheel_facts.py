"""Reads the CUDA and the cuDNN of a framework's wheels from their metadata.

The tables are asked first, as they need no network. This is for the releases that they lack.
"""

from dataclasses import dataclass, field, replace

from imagesmith.config.packages import Packages
from imagesmith.frameworks.recipe import WheelFacts
from imagesmith.frameworks.registry import recipes
from imagesmith.model.contents import Release
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.resolve import sources
from imagesmith.resolve.candidates.offer import Offer
from imagesmith.resolve.session import Session
from imagesmith.resolve.uv import Target


@dataclass
class WheelReader:
    """Gathers the facts about wheels for one cell."""

    session: Session
    offer: Offer
    cuda: str  # as the matrix has it
    fixed_build: str  # torch's local version, if the user's files fix it
    facts: list[WheelFacts] = field(default_factory=list)
    outage: HostError | None = None  # why PyTorch's own index could not be read
    _tried: set[str] = field(default_factory=set)

    def read_usual_wheel(self, release: Release, target: Target) -> bool:
        """Reads the wheel that a plain install gets. Returns True if that taught anything new."""
        wheels = self._wheels_of(release)
        if not wheels:
            return False
        local = next(iter(wheels))
        return self._read(release, local, wheels[local], target)

    def read_other_wheels(self, release: Release, target: Target) -> bool:
        """Reads the release's other builds. Returns True if that taught anything new."""
        count = len(self.facts)
        for local, requirement in self._wheels_of(release).items():
            try:
                self._read(release, local, requirement, target)
            except HostError as error:
                self.outage = error
                break
        return len(self.facts) > count

    def has_facts_of(self, release: Release) -> bool:
        """Returns True if any wheel of the release has been read."""
        return any((facts.framework, facts.version) == release for facts in self.facts)

    def _wheels_of(self, release: Release) -> dict[str, str]:
        """Returns a requirement for each wheel that the release may have, by local version."""
        framework, version = release
        assumed = self.offer.builds(framework, version, self.cuda)
        if framework == "torch" and self.fixed_build:
            assumed = [replace(build, local=self.fixed_build) for build in assumed[:1]]
        wheels = recipes()[framework].wheels_that_name_cuda(version, assumed)
        if framework == "torch" and self.fixed_build:
            wheels.pop("")
        return wheels

    def _read(self, release: Release, local: str, requirement: str, target: Target) -> bool:
        """Resolves one wheel alone, and notes which CUDA and cuDNN it brings.

        Returns False if the wheel was tried before, does not exist, or asks for no CUDA.
        """
        if requirement in self._tried:
            return False
        self._tried.add(requirement)
        # None of the user's pins or overrides may change what the wheel itself asks for.
        files = Packages(indexes=target.files.indexes, uv_flags=target.files.uv_flags)
        alone = self.session.target(self.offer.base, target.python, files, local)
        try:
            packages = self.session.uv.resolve([requirement], alone).values()
        except UnsatisfiableError:
            return False
        cuda = sources.locked_cuda(packages, None)
        if cuda is None:
            return False
        self.facts.append(WheelFacts(*release, cuda, sources.locked_cudnn(packages), local))
        return True
