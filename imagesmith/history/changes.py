"""What differs between two targets, with what could explain a failure first. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from imagesmith._util.text import duration, size
from imagesmith.history.snapshot import Snapshot
from imagesmith.model.verdict import CheckResult
from imagesmith.model.versions import numbers
from imagesmith.model.watched import Watched
from imagesmith.scan.kernels import demangled

_STEERS_CUDA = re.compile(
    r"(CUDA|CUDNN|CUBLAS|NVIDIA|NCCL|LD|TORCH|PYTORCH|TRITON|XLA|JAX|TF|CUPY|VLLM|BNB)_.*"
    r"|PATH|PYTHONPATH"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)
_FAULTS = ("failed", "jit-only", "error")
# A check's time counts as changed only if it differs by both of these.
_LEAST_FACTOR = 2
_LEAST_SECONDS = 0.5
# The same for a workload's use of the GPU. Its busy time is an estimate.
_LEAST_BUSY_FACTOR = 1.5
_LEAST_BUSY_SECONDS = 0.005
_LEAST_MEMORY_FACTOR = 1.1
_LEAST_MEMORY_BYTES = 10**7
# Among the changes that could explain a failure, the likeliest kinds come first.
_KINDS = (
    "check",
    "platform",
    "fault",
    "known-bug",
    "arch",
    "driver-floor",
    "package",
    "cuda-library",
    "model",
    "variable",
    "python",
    "time",
    "gpu-time",
    "gpu-memory",
    "kernel",
    "size",
)


@dataclass(frozen=True)
class Change:
    """One thing that differs between an old and a new target."""

    kind: str
    name: str
    before: str | None  # None if it was not there
    after: str | None
    suspect: bool  # it could explain a failure of the new target
    note: str = ""


def changes(old: Snapshot, new: Snapshot) -> list[Change]:
    """Returns all that differs. Changes that could explain a failure come first, by likelihood."""
    differences = [
        *_gpu_changes(old, new),
        *_presence_changes("fault", old.faults, new.faults),
        *_presence_changes("known-bug", old.bugs, new.bugs),
        *_content_changes(old, new),
        *_variable_changes(old.env, new.env),
    ]
    for arch in old.checks.keys() & new.checks.keys():
        differences += _check_changes(arch, old.checks[arch], new.checks[arch])
    for arch in old.workloads.keys() & new.workloads.keys():
        differences += _workload_changes(arch, old.workloads[arch], new.workloads[arch])
    return sorted(differences, key=lambda change: (not change.suspect, _KINDS.index(change.kind)))


def _differing_values(
    old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[tuple[str, str | None, str | None]]:
    """Yields the key, old value and new value wherever two mappings differ. None means absent."""
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield name, old.get(name), new.get(name)


def _gpu_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    """Yields the changes in where a target runs: platform, verdict on each GPU, oldest driver."""
    if old.platform and new.platform and old.platform != new.platform:
        yield Change("platform", "platform", old.platform, new.platform, suspect=True)
    for gpu, after in new.verdicts.items():
        before = old.verdicts[gpu]
        if before == after:
            continue
        if before == "native" or after == "unsupported":
            yield Change("arch", f"sm_{gpu}", before, after, suspect=True, note=new.reasons[gpu])
        else:
            yield Change("arch", f"sm_{gpu}", before, after, suspect=False)
    if old.driver_floor != new.driver_floor:
        is_higher = numbers(new.driver_floor or "") > numbers(old.driver_floor or "")
        yield Change("driver-floor", "driver", old.driver_floor, new.driver_floor, is_higher)


def _presence_changes(
    kind: str, old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[Change]:
    """Yields a change for each fault or bug that is new or gone. The mappings hold its message."""
    for name in new.keys() - old.keys():
        yield Change(kind, name, None, "present", suspect=True, note=new[name])
    for name in old.keys() - new.keys():
        yield Change(kind, name, "present", None, suspect=False)


def _content_changes(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    """Yields the changes of packages, CUDA libraries, models, Python and size."""
    gpu_packages = old.for_gpu | new.for_gpu
    for name, before, after in _differing_values(old.packages, new.packages):
        yield Change("package", name, before, after, suspect=name in gpu_packages)
    for name, before, after in _differing_values(old.cuda_libraries, new.cuda_libraries):
        yield Change("cuda-library", name, before, after, suspect=True)
    for name, before, after in _differing_values(old.models, new.models):
        yield Change("model", name, before, after, suspect=True)
    if old.python != new.python:
        yield Change("python", "python", old.python or None, new.python or None, suspect=False)
    if size(old.size) != size(new.size):
        yield Change("size", "size", size(old.size), size(new.size), suspect=False)


def _variable_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    """Yields the changes of environment variables. The value of a secret is masked."""
    for name, before, after in _differing_values(old, new):
        if _SECRET.search(name):
            before, after = _mask(before), _mask(after)
        yield Change("variable", name, before, after, suspect=bool(_STEERS_CUDA.fullmatch(name)))


def _mask(value: str | None) -> str | None:
    """Replaces a secret's value with stars. An empty or absent value stays as it is."""
    return "****" if value else value


def _check_changes(
    arch: int, old: Sequence[CheckResult], new: Sequence[CheckResult]
) -> Iterator[Change]:
    """Yields a change for each check whose status differs between two runs, or whose time does."""
    old_checks = {check.name: check for check in old}
    new_checks = {check.name: check for check in new}
    for name, after in new_checks.items():
        label = f"{name} on sm_{arch}"
        before = old_checks.get(name)
        old_status = before.status if before else None
        if old_status != after.status:
            is_fault = after.status in _FAULTS
            yield Change("check", label, old_status, after.status, is_fault, after.detail)
        elif before and _differ(before.seconds, after.seconds, _LEAST_FACTOR, _LEAST_SECONDS):
            is_slower = after.seconds > before.seconds
            old_time, new_time = f"{before.seconds:.2f} s", f"{after.seconds:.2f} s"
            yield Change("time", label, old_time, new_time, is_slower)
    for name, before in old_checks.items():
        if name not in new_checks:
            yield Change("check", f"{name} on sm_{arch}", before.status, None, suspect=False)


def _differ(first: float, second: float, least_factor: float, least_difference: float) -> bool:
    """Returns True if two measurements differ by both the factor and the difference."""
    low, high = sorted([first, second])
    return high >= least_factor * low and high - low >= least_difference


def _workload_changes(
    arch: int, old: Sequence[Watched], new: Sequence[Watched]
) -> Iterator[Change]:
    """Yields the changes in how each workload used the GPU. Its last run is the one compared."""
    old_runs = {run.name: run for run in old}
    new_runs = {run.name: run for run in new}
    for name, after in new_runs.items():
        if name in old_runs:
            yield from _gpu_use_changes(f"workload.{name} on sm_{arch}", old_runs[name], after)


def _gpu_use_changes(label: str, old: Watched, new: Watched) -> list[Change]:
    """Returns the busy time, the peak memory and the changed kernels, if any of these changed."""
    if old.peak_memory is None or new.peak_memory is None:  # release 0.1.0 measured none of this
        return []
    old_busy, new_busy = old.busy_seconds or 0, new.busy_seconds or 0
    old_memory, new_memory = old.peak_memory, new.peak_memory
    busy_differs = _differ(old_busy, new_busy, _LEAST_BUSY_FACTOR, _LEAST_BUSY_SECONDS)
    memory_differs = _differ(old_memory, new_memory, _LEAST_MEMORY_FACTOR, _LEAST_MEMORY_BYTES)
    kernels = list(_kernel_changes(label, old.kernels, new.kernels, suspect=busy_differs))
    if not (busy_differs or memory_differs or kernels):
        return []
    needs_more_memory = memory_differs and new_memory > old_memory
    return [
        Change("gpu-time", label, duration(old_busy), duration(new_busy), busy_differs),
        Change("gpu-memory", label, size(old_memory), size(new_memory), needs_more_memory),
        *kernels,
    ]


def _kernel_changes(
    label: str, old: Sequence[str] | None, new: Sequence[str] | None, suspect: bool
) -> Iterator[Change]:
    """Yields a change for each kernel that came or went. None is a list that was too long."""
    if old is None or new is None:
        return
    for name in _kernel_names(set(old) - set(new), others=new):
        yield Change("kernel", label, name, None, suspect)
    for name in _kernel_names(set(new) - set(old), others=old):
        yield Change("kernel", label, None, name, suspect)


def _kernel_names(symbols: set[str], others: Sequence[str]) -> list[str]:
    """Returns the kernels' short names, each once, and marks those that `others` has in a variant.

    A template has a symbol for each of its types and tile sizes, and they share one short name.
    """
    other_names = {demangled(symbol) for symbol in others}
    names = sorted({demangled(symbol) for symbol in symbols})
    return [f"a variant of {name}" if name in other_names else name for name in names]
