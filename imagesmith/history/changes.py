"""What differs between two targets, with what could explain a failure first. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from imagesmith._util.text import size
from imagesmith.history.snapshot import Snapshot
from imagesmith.model.verdict import CheckResult
from imagesmith.model.versions import numbers

_STEERS_CUDA = re.compile(
    r"(CUDA|CUDNN|CUBLAS|NVIDIA|NCCL|LD|TORCH|PYTORCH|TRITON|XLA|JAX|TF|CUPY|VLLM|BNB)_.*"
    r"|PATH|PYTHONPATH"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)
_FAULTS = ("failed", "jit-only", "error")
_TIMES, _SECONDS = 2, 0.5  # a check's time has changed if by both of these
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
    "variable",
    "python",
    "time",
    "size",
)


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    before: str | None  # None if it was not there
    after: str | None
    suspect: bool  # it could explain a failure of the second
    note: str = ""


def changes(old: Snapshot, new: Snapshot) -> list[Change]:
    found = [*_of_gpus(old, new), *_of_contents(old, new), *_of_variables(old.env, new.env)]
    for arch in old.checks.keys() & new.checks.keys():
        found += _of_checks(arch, old.checks[arch], new.checks[arch])
    return sorted(found, key=lambda each: (not each.suspect, _KINDS.index(each.kind)))


def _differing(
    old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[tuple[str, str | None, str | None]]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield name, old.get(name), new.get(name)


def _of_gpus(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    if old.platform and new.platform and old.platform != new.platform:
        yield Change("platform", "platform", old.platform, new.platform, True)
    for gpu, after in new.verdicts.items():
        if (before := old.verdicts[gpu]) != after:
            is_lost = before == "native" or after == "unsupported"
            why = new.reasons[gpu] if is_lost else ""
            yield Change("arch", f"sm_{gpu}", before, after, is_lost, why)
    for kind, was, now in (("fault", old.faults, new.faults), ("known-bug", old.bugs, new.bugs)):
        for name in now.keys() - was.keys():
            yield Change(kind, name, None, "present", True, now[name])
        for name in was.keys() - now.keys():
            yield Change(kind, name, "present", None, False)
    if old.driver_floor != new.driver_floor:
        is_higher = numbers(new.driver_floor or "") > numbers(old.driver_floor or "")
        yield Change("driver-floor", "driver", old.driver_floor, new.driver_floor, is_higher)


def _of_contents(old: Snapshot, new: Snapshot) -> Iterator[Change]:
    for name, before, after in _differing(old.packages, new.packages):
        yield Change("package", name, before, after, name in old.for_gpu | new.for_gpu)
    for name, before, after in _differing(old.cuda_libraries, new.cuda_libraries):
        yield Change("cuda-library", name, before, after, True)
    if old.python != new.python:
        yield Change("python", "python", old.python or None, new.python or None, False)
    if size(old.size) != size(new.size):
        yield Change("size", "size", size(old.size), size(new.size), False)


def _of_variables(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for name, before, after in _differing(old, new):
        if _SECRET.search(name):
            before, after = before and "****", after and "****"
        yield Change("variable", name, before, after, bool(_STEERS_CUDA.fullmatch(name)))


def _of_checks(
    arch: int, old: Sequence[CheckResult], new: Sequence[CheckResult]
) -> Iterator[Change]:
    was, now = ({check.name: check for check in each} for each in (old, new))
    for name in dict.fromkeys([*now, *was]):
        before, after, label = was.get(name), now.get(name), f"{name} on sm_{arch}"
        statuses = (before.status if before else None, after.status if after else None)
        if statuses[0] != statuses[1]:
            is_fault = statuses[1] in _FAULTS
            yield Change("check", label, *statuses, is_fault, after.detail if after else "")
        elif before and after:
            short, long = sorted([before.seconds, after.seconds])
            if long >= _TIMES * short and long - short >= _SECONDS:
                times = (f"{before.seconds:.2f} s", f"{after.seconds:.2f} s")
                yield Change("time", label, *times, after.seconds == long)
