"""CuPy's rows against its wheels: one package for each major version of CUDA."""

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
    def packages(self) -> list[str]:
        return list(map(_package, majors_with_wheels()))

    def check_row(self) -> Iterator[Outcome]:
        oldest, newest = map(major, self.row["cuda"])
        yield compare("cuda majors", list(range(oldest, newest + 1)), self._majors)
        yield unchecked("cuda minors", "only the installation guide states them")
        for cuda in self._majors():
            yield self.check_pythons(f"cuda {cuda} python", partial(self.files, _package(cuda)))
            yield compare(f"cuda {cuda} arm64", self.has_arm(), partial(self._on_arm, cuda))

    def draft(self) -> dict[str, Any]:
        majors = self._majors()
        self.assumed.append("the minor versions in cuda")
        return {
            "python": span(pythons_of(self.files(_package(majors[-1])))),
            "cuda": span([toolkit for toolkit in known_toolkits() if major(toolkit) in majors]),
        }

    def _majors(self) -> list[int]:
        return [cuda for cuda in majors_with_wheels() if self.files(_package(cuda))]

    def _on_arm(self, cuda: int) -> bool:
        return bool(self.files(_package(cuda), ARM64))


def _package(cuda: int) -> str:
    return f"cupy-cuda{cuda}x"
