"""What a scan of an image or environment tells `explain`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing

from imagesmith.compat import capabilities
from imagesmith.diagnose.explain.setup import Setup, system_cuda_in
from imagesmith.frameworks.registry import recipes
from imagesmith.history.snapshot import cuda_of, snapshot_of
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress, Task
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ScanJudge
from imagesmith.scan.targets import reading
from imagesmith.workflows.scanner import counting
from imagesmith.workflows.subjects import Subjects


class ImageFacts:
    """The versions and the faults of one scanned image or environment."""

    def __init__(self, name: str, engine_name: str, progress: Progress) -> None:
        """Scans the image or environment of this name. Refuses any other kind of target."""
        task = Task(progress, name)
        with closing(Subjects((), None, None, engine_name, progress)) as finder:
            subject, *others = finder.of_target(name, needs_gpus=False)
            if others or subject.kind or subject.open is None:
                message = f"--image: {name} is not one image or environment."
                raise InputError(message, "Name the one that the program ran in.")
            task.stage("scanning")
            with reading(name):
                self._inventory = Inventory(subject.open().read(counting(task.detail)))

    def setup(self, framework: str | None) -> Setup:
        """Returns the image's versions of the framework, CUDA, cuDNN and Python.

        `framework` is the framework that the error comes from. If that is unknown, torch is taken
        if the image has it, and else the first framework in the image.
        """
        snapshot = snapshot_of(self._inventory, (), {})
        releases = _framework_releases(snapshot.packages)
        if framework is None and releases:
            framework = "torch" if "torch" in releases else next(iter(releases))
        libraries = snapshot.cuda_libraries
        return Setup(
            framework=framework,
            framework_version=releases.get(framework or ""),
            cuda=cuda_of(self._inventory, {**snapshot.packages, **libraries}),
            nvcc=_shorten_version(libraries.get("nvidia-cuda-nvcc", ""), 2),
            cudnn=_shorten_version(libraries.get("nvidia-cudnn", ""), 3),
            python=_shorten_version(snapshot.python, 2),
            platform=snapshot.platform,
            system_cuda=system_cuda_in(snapshot.env.get("LD_LIBRARY_PATH", "")),
            capabilities=snapshot.env.get(capabilities.VARIABLE),
        )

    def faults(self, setup: Setup) -> Sequence[Finding]:
        """Lists the scan's reasons why the image cannot run natively on the GPUs of `setup`."""
        extensions = self._inventory.extensions(())
        judge = ScanJudge(self._inventory, extensions, suggests_waivers=False)
        blockers: list[Finding] = []
        for arch in setup.archs:
            blockers += judge.on(arch, setup.driver_branch).blockers
        return blockers


def _framework_releases(package_versions: Mapping[str, str]) -> dict[str, str | None]:
    """Returns the release of each framework among the packages. None where there are several."""
    releases = {}
    for recipe in recipes().values():
        for package, version in package_versions.items():
            if recipe.is_package(package):
                releases[recipe.name] = _shorten_version(version, 3)
    return releases


def _shorten_version(versions: str, parts: int) -> str | None:
    """Returns the first `parts` numbers of a version. None if the text lists several, or none."""
    match = re.fullmatch(r"(\d+(?:\.\d+)*)[^,]*", versions)
    if not match:
        return None
    return ".".join(match[1].split(".")[:parts])
