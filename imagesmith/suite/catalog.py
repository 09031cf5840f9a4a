"""What a check is, and when it cannot apply. The runner and the judge both ask here."""

import importlib
import pkgutil
import re
from functools import partial
from typing import Any, Callable, List, NamedTuple, Optional, Tuple

GIB = 1 << 30
NO_FRAMEWORK = "none"  # the framework of checks that need only the driver


class CheckSpec(NamedTuple):
    """All that the judge knows of a check. Each record stores those of the suite that ran."""

    name: str
    version: int = 1  # raise it whenever the check demands something else
    since: str = "0"  # the first release that has the operator
    min_arch: int = 0
    memory: int = 0  # bytes of GPU memory, where that is much
    old_memory: int = 0  # the same before CUDA 11.6, where that is more
    needs: Tuple[str, ...] = ()  # optional parts of an image, which the device is asked for
    component: Optional[str] = None  # one that uses the driver's JIT by design
    extra_seconds: int = 0  # beyond --timeout, for one that compiles much


class Check(NamedTuple):
    spec: CheckSpec
    body: Callable[..., Any]  # it gets a device, and raises on a fault; text that it returns warns
    lane: str = "main"  # lanes run side by side, each in its own process

    @property
    def name(self) -> str:
        return self.spec.name

    def using(self, **arguments: Any) -> "Check":
        """Returns the same check, with these arguments for its function."""
        return self._replace(body=partial(self.body, **arguments))


def check(**spec: Any) -> Callable[[Callable[..., Any]], Check]:
    """Makes a check of a function, under the function's name."""
    return lambda body: Check(CheckSpec(body.__name__.rstrip("_"), **spec), body)


class Checks:
    """The checks of one module, which must call this object `checks`."""

    def __init__(self) -> None:
        self.all: List[Check] = []

    def include(self, *shared: Check, lane: str = "main", **spec: Any) -> None:
        """Adds shared checks. The keywords replace fields of their specs."""
        for each in shared:
            self.all.append(Check(each.spec._replace(**spec), each.body, lane))

    def define(self, lane: str = "main", **spec: Any) -> Callable[[Callable[..., Any]], None]:
        """Adds the function that it decorates."""
        return lambda body: self.include(check(**spec)(body), lane=lane)


def load_checks(name: str, package: str) -> List[Check]:
    """Imports a plugin's modules whose names start with `checks`. Its name prefixes each check."""
    found = []
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if module.name.startswith("checks"):
            for each in importlib.import_module(f"{package}.{module.name}").checks.all:
                found.append(each._replace(spec=each.spec._replace(name=f"{name}.{each.name}")))
    return found


def operator_spec(framework: str, name: str, component: Optional[str]) -> CheckSpec:
    """Describes the check of one operator in a framework's sweep."""
    return CheckSpec(f"{framework}.op.{name}", component=component)


def why_not(
    spec: CheckSpec, version: str, cuda: str, arch: int, total_memory: int
) -> Optional[str]:
    """Why the check cannot apply to this release and GPU, if it cannot."""
    if numbers(version) < numbers(spec.since):
        return f"it needs release {spec.since} or later"
    if arch < spec.min_arch:
        return f"it needs sm_{spec.min_arch} or later"
    memory = max(spec.memory, spec.old_memory if numbers(cuda) < (11, 6) else 0)
    if total_memory < memory:
        return f"it needs a GPU with {memory // GIB} GiB of memory"
    return None


def numbers(version: str) -> Tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2]) or (0,)
