"""The public API: plan, build, scan, certify and pick.

Each keyword is the flag of that name. One that can be repeated takes a value or a list of them.
A verdict is returned, never raised. What stops the command raises an ImagesmithError.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import TypeAdapter

from imagesmith.api import arguments as _read
from imagesmith.api.answers import (
    Cell,
    Certificate,
    Check,
    Excluded,
    Gpu,
    Outcome,
    Pick,
    Plan,
    Result,
    Scan,
    ScannedFile,
)
from imagesmith.api.arguments import File, Files, Word, Words
from imagesmith.errors import HostError, ImagesmithError, InputError, UnsatisfiableError, as_error
from imagesmith.findings import Finding
from imagesmith.flows import building, certifying, fields, picking, requests, scanning, selection
from imagesmith.progress import Progress

__all__ = [
    "Cell",
    "Certificate",
    "Check",
    "Excluded",
    "Finding",
    "Gpu",
    "HostError",
    "ImagesmithError",
    "InputError",
    "Outcome",
    "Pick",
    "Plan",
    "Progress",
    "Result",
    "Scan",
    "ScannedFile",
    "UnsatisfiableError",
    "build",
    "certify",
    "pick",
    "plan",
    "scan",
]

_T = TypeVar("_T")


def plan(
    matrix: File | None = None,
    *,
    arch: Words = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    wheelhouse: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Plan:
    """The cells of a matrix, and why the others are excluded. `matrix` is a file or a name."""
    asked = requests.Cells(
        **_lists(arch=arch, framework=framework, cuda=cuda, cudnn=cudnn, python=python, only=only),
        **_singles(matrix=matrix, driver=driver, base=base, engine=engine),
        wheelhouse=_read.file("wheelhouse", wheelhouse),
    )
    chosen = selection.Selection(asked, progress or Progress(), "plan")
    return _answer(Plan, lambda: fields.plan(chosen.plan()))


def build(
    matrix: File | None = None,
    *,
    arch: Words = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    wheelhouse: File | None = None,
    locked: bool = False,
    jobs: int = requests.Build.jobs,
    strict: bool = False,
    waive: Words = None,
    force: bool = False,
    timeout: int = requests.Testing.timeout,
    on: str | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """Locks, builds, scans and certifies the cells. One cell's trouble is its `error` result."""
    asked = requests.Build(
        **_lists(arch=arch, framework=framework, cuda=cuda, cudnn=cudnn, python=python),
        **_lists(only=only, waive=waive),
        **_singles(matrix=matrix, driver=driver, base=base, on=on, engine=engine),
        wheelhouse=_read.file("wheelhouse", wheelhouse),
        locked=locked,
        jobs=_read.positive("jobs", jobs),
        strict=bool(strict),
        force=force,
        timeout=_read.positive("timeout", timeout),
    )

    def run() -> dict[str, Any]:
        planned, results = building.build(asked, progress or Progress())
        return fields.outcome(results, planned)

    return _answer(Outcome, run)


def certify(
    image: str,
    *,
    arch: Words = None,
    framework: Words = None,
    interpreter: str | None = None,
    checks: Files = None,
    strict: bool = False,
    waive: Words = None,
    force: bool = False,
    timeout: int = requests.Testing.timeout,
    on: str | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """Runs the suite in any image, which is pulled if it is not here."""
    asked = requests.Certify(
        **_lists(arch=arch, framework=framework, waive=waive),
        image=_read.required("image", image),
        **_singles(interpreter=interpreter, on=on, engine=engine),
        checks=_read.files("checks", checks),
        strict=bool(strict),
        force=force,
        timeout=_read.positive("timeout", timeout),
    )
    return _answer(
        Outcome, lambda: fields.outcome(certifying.certify(asked, progress or Progress()))
    )


def scan(
    target: File,
    *,
    arch: Words = None,
    driver: Word | None = None,
    platform: str | None = None,
    extension: Words = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Scan:
    """Reads the GPU code in an image, wheel, folder or binary."""
    asked = requests.Scan(
        **_lists(arch=arch, extension=extension),
        target=_read.required("target", target),
        **_singles(driver=driver, platform=platform, engine=engine),
    )
    return _answer(Scan, lambda: scanning.scan(asked, progress or Progress()).fields())


def pick(
    *,
    gpu: Words = None,
    driver: Word | None = None,
    platform: str | None = None,
    framework: Words = None,
    cuda: Word | None = None,
    python: str | None = None,
    matrix: File | None = None,
    sources: Words = None,
    key: Files = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Pick:
    """The best certified image for this host, or for one with `gpu`. `sources` is --from."""
    wish = requests.Pick(
        **_lists(gpu=gpu, framework=framework, sources=sources, key=key),
        **_singles(driver=driver, platform=platform, cuda=cuda, python=python),
        **_singles(matrix=matrix, engine=engine),
    )

    def run() -> dict[str, Any]:
        picker = picking.Picker(wish, progress or Progress())
        return picker.tell(picker.pick())

    return _answer(Pick, run)


def _lists(**given: Words | Files) -> dict[str, Any]:
    return {name: _read.words(name, value) for name, value in given.items()}


def _singles(**given: Word | File | None) -> dict[str, Any]:
    return {name: _read.word(name, value) for name, value in given.items() if value is not None}


def _answer(kind: type[_T], run: Callable[[], dict[str, Any]]) -> _T:
    try:
        return TypeAdapter(kind).validate_python(run())
    except OSError as error:
        raise as_error(error) from error
