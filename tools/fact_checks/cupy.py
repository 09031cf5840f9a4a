"""Checks CuPy's rows against its wheels. CuPy has a package for each major version of CUDA."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.model.platform import ARM64
from imagesmith.model.versions import major
from tools.fact_checks.nvidia import majors_with_wheels
from tools.fact_checks.outcomes import Outcome, compare, unchecked
from tools.fact_checks.published import pythons_of
from tools.fact_checks.release import Release, span


class CuPyRelease(Release):
    """Checks or drafts the row of one release of CuPy."""

    def packages(self) -> list[str]:
        """Returns the names of CuPy's packages, one for each major version of CUDA."""
        return list(map(_package, majors_with_wheels()))

    def check_row(self) -> Iterator[Outcome]:
        """Compares the row's CUDA versions, Pythons and arm64 support with the wheels."""
        oldest, newest = map(major, self.row["cuda"])
        yield compare("cuda majors", list(range(oldest, newest + 1)), self._majors)
        yield unchecked("cuda minors", "only the installation guide states them")
        for cuda in self._majors():
            yield self.check_pythons(f"cuda {cuda} python", partial(self.files, _package(cuda)))
            yield compare(f"cuda {cuda} arm64", self.has_arm(), partial(self._on_arm, cuda))

    def draft(self) -> dict[str, Any]:
        """Returns a row of data for this release, as its wheels show it."""
        majors = self._majors()
        self.assumed.append("the minor versions in cuda")
        pythons = pythons_of(self.files(_package(majors[-1])))
        toolkits = [toolkit for toolkit in known_toolkits() if major(toolkit) in majors]
        return {"python": span(pythons), "cuda": span(toolkits)}

    def _majors(self) -> list[int]:
        """Returns the major versions of CUDA for which this release has wheels."""
        return [cuda for cuda in majors_with_wheels() if self.files(_package(cuda))]

    def _on_arm(self, cuda: int) -> bool:
        """Returns whether this release has arm64 wheels for a major version of CUDA."""
        return bool(self.files(_package(cuda), ARM64))


def _package(cuda: int) -> str:
    """Returns the name of CuPy's package for a major version of CUDA."""
    return f"cupy-cuda{cuda}x"
