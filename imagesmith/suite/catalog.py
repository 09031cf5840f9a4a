"""Defines a check, and says when a check cannot apply. The suite and the judge both use this."""

import importlib
import pkgutil
import re
from functools import partial
from typing import Any, Callable, List, NamedTuple, Optional, Tuple

GIB = 1 << 30
NO_FRAMEWORK = "none"  # the framework of checks that need only the driver


class CheckSpec(NamedTuple):
    """The name and requirements of a check. A record stores the spec of every check that ran."""

    name: str
    version: int = 1  # raise it whenever the check demands something else
    since: str = "0"  # the first release that has the operator
    min_arch: int = 0
    memory: int = 0  # bytes of GPU memory, for a check that needs a lot
    old_memory: int = 0  # bytes of GPU memory before CUDA 11.6, if it needs more there
    needs: Tuple[str, ...] = ()  # optional parts of an image, which the device is asked for
    component: Optional[str] = None  # a component that uses the driver's JIT by design
    extra_seconds: int = 0  # beyond --timeout, for a check that compiles a lot


class Check(NamedTuple):
    """A check: its spec, the function that runs it, and the lane that it runs in."""

    spec: CheckSpec
    # Takes a Device, and raises on a fault. If it returns text, that text is a warning.
    body: Callable[..., Any]
    lane: str = "main"  # lanes run side by side, each in its own process

    @property
    def name(self) -> str:
        return self.spec.name

    def using(self, **arguments: Any) -> "Check":
        """Returns a copy of the check whose function is called with these keyword arguments."""
        return self._replace(body=partial(self.body, **arguments))


def check(**spec: Any) -> Callable[[Callable[..., Any]], Check]:
    """Returns a decorator that turns a function into a Check with the function's name.

    The keywords are fields of CheckSpec. A trailing "_" is left out of the name.
    """

    def to_check(body: Callable[..., Any]) -> Check:
        """Returns the function as a Check with the given spec."""
        return Check(CheckSpec(body.__name__.rstrip("_"), **spec), body)

    return to_check


class Checks:
    """The list of checks in one module. The module must name this object `checks`."""

    def __init__(self) -> None:
        self.all: List[Check] = []

    def include(self, *shared: Check, lane: str = "main", **spec: Any) -> None:
        """Adds existing checks to the list. The keywords replace fields of their specs."""
        for original in shared:
            self.all.append(Check(original.spec._replace(**spec), original.body, lane))

    def define(self, lane: str = "main", **spec: Any) -> Callable[[Callable[..., Any]], None]:
        """Returns a decorator that adds a function to the list, as a check with this spec."""

        def add_check(body: Callable[..., Any]) -> None:
            """Adds the function to the list as a check."""
            self.include(check(**spec)(body), lane=lane)

        return add_check


def load_checks(name: str, package: str) -> List[Check]:
    """Imports a plugin's checks*.py modules, and returns their checks, each named NAME.CHECK."""
    checks = []
    for module_info in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if not module_info.name.startswith("checks"):
            continue
        module = importlib.import_module(f"{package}.{module_info.name}")
        for defined in module.checks.all:
            spec = defined.spec._replace(name=f"{name}.{defined.name}")
            checks.append(defined._replace(spec=spec))
    return checks


def operator_spec(framework: str, name: str, component: Optional[str]) -> CheckSpec:
    """Returns the spec for the check of one operator in a framework's sweep."""
    return CheckSpec(f"{framework}.op.{name}", component=component)


def why_not(
    spec: CheckSpec, version: str, cuda: str, arch: int, total_memory: int
) -> Optional[str]:
    """Returns why the check cannot apply to this release, CUDA and GPU, or None if it applies."""
    if numbers(version) < numbers(spec.since):
        return f"it needs release {spec.since} or later"
    if arch < spec.min_arch:
        return f"it needs sm_{spec.min_arch} or later"
    memory = spec.memory
    if numbers(cuda) < (11, 6):
        memory = max(memory, spec.old_memory)
    if total_memory < memory:
        return f"it needs a GPU with {memory // GIB} GiB of memory"
    return None


def numbers(version: str) -> Tuple[int, ...]:
    """Returns the first two numbers of a version, or (0,) if it has none: "2.1.0" gives (2, 1)."""
    parts = re.findall(r"\d+", version)[:2]
    return tuple(int(part) for part in parts) or (0,)
