"""PyTorch, from PyPI's wheel or from a wheel on PyTorch's own index."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from imagesmith.compat.tables import table
from imagesmith.frameworks.recipe import (
    Build,
    Recipe,
    Wheel,
    WheelFacts,
    build_like,
    python_range,
    unlisted_doubt,
)
from imagesmith.model.arch import dotted
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major, numbers


class Torch(Recipe):
    """Each wheel of torch is built for one CUDA and one cuDNN, and asks for both itself."""

    aliases = ("pytorch",)
    runs_on_jetson = True
    optional_debs = ("libibverbs1", "ibverbs-providers")  # or NCCL uses sockets between nodes
    companions = ("torchvision", "torchaudio")

    def builds(self, version: str, cuda: str | None = None) -> list[Build]:
        """Lists the builds of a release: PyPI's first, then the others from the newest CUDA down.

        A release that is newer than the data may also have a build for the requested `cuda`.
        """
        listed = self.nearest_release(version)
        if listed is None:
            return []
        entries = reversed(self.releases[listed]["builds"])
        builds = [self._build_from_entry(version, listed, entry) for entry in entries]
        is_newer = numbers(version) > numbers(listed)
        if cuda and is_newer and all(build.cuda != cuda for build in builds):
            requested = build_like(builds, cuda)
            builds.append(replace(requested, local=_local_version(cuda), on_request=True))
        return sorted(builds, key=lambda build: bool(build.local))

    def _build_from_entry(self, version: str, listed: str, entry: Mapping[str, Any]) -> Build:
        """Makes a build of `version` from one entry under `builds` in the row of `listed`."""
        row = self.releases[listed]
        is_listed = listed == version
        is_unconfirmed = entry.get("unconfirmed", False)
        doubt = unlisted_doubt("torch", version, listed)
        if is_unconfirmed and not doubt:
            doubt = f"imagesmith could not confirm this build of torch {version}, or its archs"
        build = Build(
            self.name,
            version,
            entry["cuda"],
            entry["cudnn"],
            python_range(row, open_ended=not is_listed),
            sass=tuple(entry["sass"]) if "sass" in entry else None,
            sass_confirmed=is_listed and not entry.get("sass_unconfirmed"),
            gaps=tuple(entry.get("gaps", ())) if is_listed else (),
            on_request=is_unconfirmed,
            doubt=doubt,
        )
        if build.cuda == row["default"]:
            return build
        return replace(build, local=_local_version(build.cuda))

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        """Lists a build for each CUDA wheel of torch in a wheelhouse."""
        builds = []
        for wheel in wheels:
            if wheel.name != "torch":
                continue
            version, _, local = wheel.version.partition("+")
            cuda = _cuda_of_local_version(local)
            for build in self.builds(version, cuda):
                is_pypi_wheel = not (local or build.local)
                if build.cuda == cuda or is_pypi_wheel:
                    pythons = wheel.pythons or build.pythons
                    builds.append(replace(build, local=local, pythons=pythons, on_request=False))
        return builds

    def wheels_that_name_cuda(self, version: str, assumed: Sequence[Build]) -> dict[str, str]:
        """Returns requirements for PyPI's wheel, and for each build on PyTorch's own index."""
        requirements = {"": _exact_requirement(version, "")}
        for build in assumed:
            local = build.local or _local_version(build.cuda)
            requirements[local] = _exact_requirement(version, local)
        return requirements

    def builds_from_metadata(
        self, assumed: Sequence[Build], facts: Sequence[WheelFacts]
    ) -> list[Build]:
        """Returns one build for each wheel that was read. Only its archs remain assumed."""
        builds = []
        for wheel in facts:
            build = build_like(assumed, wheel.cuda)
            doubt = (
                f"torch {wheel.version} is not in imagesmith's compatibility data, "
                "so its archs are not known before the scan"
            )
            cudnn = wheel.cudnn or build.cudnn
            builds.append(
                replace(build, cudnn=cudnn, local=wheel.local, on_request=False, doubt=doubt)
            )
        return builds

    def requirements(self, build: Build) -> list[str]:
        """Lists torch, NumPy, and what this release imports without asking for it."""
        release = numbers(build.version)
        requirements = [_exact_requirement(build.version, build.local)]
        requirements.append("numpy" if release >= (2, 3) else "numpy<2")
        if release < (2, 2):
            requirements.append("setuptools<70")  # for pkg_resources.packaging
        elif release < (2, 7):
            requirements.append("setuptools")  # for Triton before 3.3
        return requirements

    def env(self, build: Build, archs: Sequence[int]) -> dict[str, str]:
        """Returns the variable that sets the archs for extensions."""
        return {"TORCH_CUDA_ARCH_LIST": ";".join(map(dotted, archs))}

    def on_arm(self, build: Build) -> Build | None:
        """Returns the same build for arm64, with its archs there, or None if there is none."""
        arm = table(self.name)["arm"]
        row = _find_arm_row(arm["builds"], build)
        if row is None:
            newest = max(numbers(listed["cuda"]) for listed in arm["builds"])
            # A toolkit that is newer than the data is left to the scan.
            return build if numbers(build.cuda) > newest else None
        is_unconfirmed = row.get("unconfirmed", False)
        doubt = build.doubt
        if is_unconfirmed and not doubt:
            doubt = (
                f"imagesmith could not confirm this build of torch {build.version} for arm64, "
                "or its archs"
            )
        local = build.local
        if not local and not at_least(build.version, arm["on_pypi"]):
            local = _local_version(build.cuda)
        return replace(
            build,
            sass=tuple(row["sass"]),
            sass_confirmed=not (doubt or row.get("sass_unconfirmed")),
            gaps=(),
            local=local,
            on_request=build.on_request or is_unconfirmed,
            doubt=doubt,
        )

    def pinned_libraries(self, build: Build) -> tuple[str, ...]:
        """Lists the parts of the toolkit whose wheels torch pins."""
        if numbers(build.version) < (2, 2):  # such a release may bundle them
            return ()
        return ("cublas", "cufft", "cupti", "curand", "cusolver", "cusparse", "nvjitlink")

    def flaws(self, build: Build, arch: int) -> list[Finding]:
        """Lists a gap in the build's linear algebra, and its use of PTX at run time."""
        flaws = []
        if arch in build.gaps:
            message = (
                f"{build} lacks sm_{arch} code in its linear algebra, so it cannot be certified."
            )
            flaws.append(Finding("arch-not-built", message, "Use another build or release."))
        if numbers(build.version) >= (1, 11) and numbers(build.cuda) < (11, 1):
            message = f"{build} compiles some operators to PTX at run time, so it will be jit-only."
            flaws.append(Finding("ptx-jit", message, "Use CUDA 11.1 or later."))
        return flaws

    def needs_compiler(self, build: Build) -> bool:
        """Returns True from torch 2 on, as torch.compile needs a compiler."""
        return major(build.version) >= 2


def _find_arm_row(rows: Sequence[Mapping[str, Any]], build: Build) -> Mapping[str, Any] | None:
    """Returns the row of the `[arm]` table that covers this release and toolkit."""
    for row in rows:
        until = row.get("until", build.version)
        covers_release = at_least(build.version, row["since"]) and at_least(until, build.version)
        if row["cuda"] == build.cuda and covers_release:
            return row
    return None


def _exact_requirement(version: str, local: str) -> str:
    """Returns a requirement for one build alone. `==2.9.1` would also match 2.9.1+cpu."""
    if local:
        return f"torch==={version}+{local}"
    return f"torch==={version}"


def _local_version(cuda: str) -> str:
    """Turns 12.6 into cu126."""
    return "cu" + cuda.replace(".", "")


def _cuda_of_local_version(local: str) -> str | None:
    """Turns cu126 into 12.6. Returns None for any other local version, such as cpu."""
    match = re.match(r"cu(\d+)(\d)\b", local)
    if match is None:
        return None
    return f"{match[1]}.{match[2]}"
