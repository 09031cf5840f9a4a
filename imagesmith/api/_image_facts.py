"""What a scan of an image or environment tells `explain`."""

import re
from collections.abc import Sequence
from contextlib import closing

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
    def __init__(self, name: str, engine_name: str, progress: Progress) -> None:
        task = Task(progress, name)
        with closing(Subjects((), None, None, engine_name, progress)) as subjects:
            first, *others = subjects.of_target(name, needs_gpus=False)
            if others or first.kind or first.open is None:
                message = f"--image: {name} is not one image or environment."
                raise InputError(message, "Name the one that the program ran in.")
            task.stage("scanning")
            with reading(name):
                self._inventory = Inventory(first.open().read(counting(task.detail)))

    def setup(self, framework: str | None) -> Setup:
        """`framework` is the one that the error comes from, if that is known."""
        snapshot = snapshot_of(self._inventory, (), {})
        releases = {}
        for recipe in recipes().values():
            for package, version in snapshot.packages.items():
                if recipe.is_package(package):
                    releases[recipe.name] = _single(version, 3)
        if framework is None and releases:
            framework = "torch" if "torch" in releases else next(iter(releases))
        libraries = snapshot.cuda_libraries
        return Setup(
            framework=framework,
            framework_version=releases.get(framework or ""),
            cuda=cuda_of(self._inventory, {**snapshot.packages, **libraries}),
            nvcc=_single(libraries.get("nvidia-cuda-nvcc", ""), 2),
            cudnn=_single(libraries.get("nvidia-cudnn", ""), 3),
            python=_single(snapshot.python, 2),
            platform=snapshot.platform,
            system_cuda=system_cuda_in(snapshot.env.get("LD_LIBRARY_PATH", "")),
        )

    def faults(self, setup: Setup) -> Sequence[Finding]:
        """Lists what the scan holds against it on the GPUs of `setup`."""
        extensions = self._inventory.extensions(())
        judge = ScanJudge(self._inventory, extensions, suggests_waivers=False)
        reports = [judge.on(arch, setup.driver_branch) for arch in setup.archs]
        return [finding for report in reports for finding in report.blockers]


def _single(versions: str, parts: int) -> str | None:
    """Returns the first numbers of a version. None if there are several versions."""
    found = re.fullmatch(r"(\d+(?:\.\d+)*)[^,]*", versions)
    return ".".join(found[1].split(".")[:parts]) if found else None
