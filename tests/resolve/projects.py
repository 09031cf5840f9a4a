"""Locks projects as a user does, on a base that has a Python, so that conda-forge is not asked."""

import json

import pytest

from imagesmith import api
from imagesmith.plan.base_image import BaseImage, BasePython
from imagesmith.resolve import locker
from imagesmith.resolve.lockfile import CondaEnvironment
from imagesmith.resolve.uv_run import UvRun
from imagesmith.workflows.selection import Selection
from tests.wheels import write_files

PYTHONS = {
    v[:4]: BasePython("/usr/bin/python3", v, True, True) for v in ("3.12.3", "3.11.9", "3.10.1")
}


class Project:
    def __init__(self, folder):
        self.folder, self.matrix = folder, folder / "imagesmith.yaml"

    def write(self, matrix, files=None):
        write_files(
            self.folder, {self.matrix.name: f"base: 127.0.0.1:1/mine\n{matrix}", **(files or {})}
        )
        return self

    def plan(self, arch=80, **flags):
        return api.plan(self.matrix, arch=arch, **flags)

    def lock(self, arch=80, **flags):
        return api.lock(self.matrix, arch=arch, **flags)

    def refusal(self, **flags):
        locked = self.lock(**flags)
        (only,) = [*locked.errors, *locked.excluded]
        return only.findings[0] if locked.errors else only.reasons[0]

    @property
    def text(self):
        return (self.folder / "imagesmith.lock").read_text()

    def packages(self, **flags):
        """Locks it, and returns the packages of its one image by name."""
        locked = self.lock(**flags)
        assert locked.cells and not locked.errors, [
            each.findings[0].message for each in locked.errors
        ] or locked.excluded[0].reasons[0].message
        stacks = json.loads(self.text)["stacks"]
        (stack,) = [stack for name, stack in stacks.items() if "+" not in name]
        return {package["name"]: package for package in stack["packages"]}

    def versions(self, **flags):
        return {name: package["version"] for name, package in self.packages(**flags).items()}


@pytest.fixture
def project(tmp_path, index, own_record, monkeypatch):
    def no_conda(self, name, specs, base):
        return CondaEnvironment(specs=list(specs), glibc=base.glibc, packages=[])

    monkeypatch.setattr(
        Selection, "_base", lambda self, name: BaseImage(name, gcc=12, pythons=PYTHONS)
    )
    monkeypatch.setattr(locker.Locker, "_conda", no_conda)
    return Project(tmp_path / "project")


@pytest.fixture
def no_index(monkeypatch):
    """Makes every request to a package index fail at once, as on a host with no network."""
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", "http://127.0.0.1:1/simple")
    monkeypatch.setenv("IMAGESMITH_TORCH_INDEX_URL", "http://127.0.0.1:1/whl")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")


@pytest.fixture
def uv_runs(monkeypatch):
    """Collects the requirements of each run of uv."""
    runs, run_uv = [], UvRun.compile

    def counted(self, *arguments):
        runs.append(list(self.requirements))
        return run_uv(self, *arguments)

    monkeypatch.setattr(UvRun, "compile", counted)
    return runs
