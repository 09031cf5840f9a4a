"""Judges the survey of a host, and gives each part a status. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from imagesmith._util.text import size, some
from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_known
from imagesmith.diagnose.doctor.host_facts import (
    Driver,
    EngineFacts,
    Folder,
    PassthroughFacts,
    Survey,
)
from imagesmith.diagnose.explain.diagnosis import diagnose_text
from imagesmith.gpu.discovery import Gpu, no_instance
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major, numbers

Status = Literal["ok", "warning", "problem", "not-run"]

# The bytes that each folder should have free. The figure for images suits the default matrix.
_ENOUGH = {"images": 20e9, "cache": 1e9, "state": 1e8}
# What each way of giving a container a GPU needs.
_NEEDS = {
    "gpus": "Docker with the NVIDIA Container Toolkit",
    "cdi": "a CDI spec for this GPU, and an engine that reads it",
    "runtime": "Docker with the nvidia runtime",
    "direct": "the driver's device files and libraries",
}


@dataclass(frozen=True)
class Check:
    """One line of the report of `doctor`."""

    name: str
    status: Status
    detail: str
    finding: Finding | None = None  # set for every warning and problem


def examine(survey: Survey) -> list[Check]:
    """Judges every part of a host's survey, and returns the checks in the order of the report."""
    checks = [_check_gpu(gpu, survey) for gpu in survey.gpus]
    if survey.trouble:
        checks.append(Check("gpu", "problem", "the driver does not answer", survey.trouble))
    elif not survey.gpus:
        finding = Finding("gpu-not-visible", *_why_no_gpu(survey.driver))
        checks.append(Check("gpu", "problem", "none found", finding))
    checks.append(_check_driver(survey))
    checks.append(_check_kernel_module(survey.driver))
    checks.append(_check_cuda_starts(survey))
    checks.append(_check_mig(survey.gpus))
    if survey.engine.docker_denies_access:
        checks.append(_docker_denies_access(survey.engine))
    checks.append(_check_engine(survey.engine))
    checks.append(_check_buildkit(survey.engine))
    checks += _check_passthroughs(survey)
    checks += [_check_disk(folder) for folder in survey.folders]
    return checks


def _check_gpu(gpu: Gpu, survey: Survey) -> Check:
    """Checks that a GPU is not hidden, has free memory, and has an arch that the data knows."""
    name = f"gpu {gpu.number}"
    detail = f"{gpu.name}, sm_{gpu.arch}"
    if gpu.total_memory and gpu.free_memory is not None:
        detail += f", {size(gpu.free_memory)} of {size(gpu.total_memory)} free"
    if gpu.uuid not in survey.allowed:
        status: Status = "warning" if survey.allowed else "problem"
        message = f"CUDA_VISIBLE_DEVICES hides GPU {gpu.number}."
        finding = Finding("gpu-not-visible", message, "Unset it to use that.")
        return Check(name, status, f"{detail}; hidden", finding)
    if gpu.free_memory is not None and gpu.free_memory < 1 << 30:
        message = f"GPU {gpu.number} is nearly full."
        finding = Finding("gpu-memory", message, "Stop the programs that use it.")
        return Check(name, "warning", detail, finding)
    if not is_known(gpu.arch):
        message = f"sm_{gpu.arch} is newer than imagesmith's compatibility data."
        finding = Finding("unknown", message, "The checks will show whether it works.")
        return Check(name, "warning", detail, finding)
    return Check(name, "ok", detail)


def _why_no_gpu(driver: Driver) -> tuple[str, str]:
    """Returns the message and the remedy for a host on which no GPU was found."""
    other_modules = sorted(set(driver.cards) - {"", "nvidia"})
    if other_modules:
        message = f"An NVIDIA GPU is held by {some(other_modules)}, not by NVIDIA's driver."
        return message, "Unbind or blacklist that module, install NVIDIA's driver, and reboot."
    if driver.module and "libnvidia-ml" not in driver.libraries:
        message = (
            f"Kernel module {driver.module} is loaded, but the driver's libraries are missing."
        )
        return message, "In a container, start it with --gpus all. On a host, install them."
    if driver.module:
        message = f"Driver {driver.module} is loaded, but shows this process no GPU."
        return message, "Ask your scheduler for one, or read what `dmesg` says of NVRM."
    if driver.cards:
        message = "There is an NVIDIA GPU, but its kernel module is not loaded."
        return message, "Install the driver, or run `modprobe nvidia`. Secure Boot needs it signed."
    message = (
        "This host has no NVIDIA GPU, so images can be built and inspected, but not certified."
    )
    return message, "Give `build` an --arch, and certify on a host with that GPU."


def _check_driver(survey: Survey) -> Check:
    """Checks that libcuda loads, can turn PTX JIT off, and is new enough for every GPU."""
    if not survey.gpus:
        return Check("driver", "not-run", "no GPU answers")
    version = survey.gpus[0].driver
    cuda = survey.driver.cuda
    if not cuda:
        message = "The driver's libcuda cannot be loaded."
        finding = Finding("library-missing", message, "Install the whole driver.")
        return Check("driver", "problem", version, finding)
    detail = f"{version}, for CUDA up to {cuda}"
    if major(cuda) >= 11 and not survey.l4t:
        detail += f"; the machine code of any {major(cuda)}.x runs too"
    if not at_least(cuda, toolkits.JIT_SWITCH_SINCE):
        message = "This driver cannot turn PTX JIT off, so nothing can be certified on it."
        return Check("driver", "problem", detail, Finding("driver-too-old", message, "Upgrade it."))
    for gpu in survey.gpus:
        first_driver = toolkits.first_driver(gpu.arch)
        if first_driver and numbers(version) and not at_least(version, first_driver):
            message = f"Driver {version} predates sm_{gpu.arch}."
            finding = Finding("driver-too-old", message, f"Use {first_driver} or later.")
            return Check("driver", "problem", detail, finding)
    return Check("driver", "ok", detail)


def _check_kernel_module(driver: Driver) -> Check:
    """Checks that the driver's libraries are not stubs, and match the kernel module's version."""
    name = "kernel module"
    for path in driver.libraries.values():
        if "/stubs/" in path:
            message = f"The loader finds the stub {path}."
            finding = Finding("library-mismatch", message, "Take it off LD_LIBRARY_PATH.")
            return Check(name, "problem", "a stub hides the driver", finding)
    if not driver.module:
        return Check(name, "not-run", "none shows its version")
    versions = _library_versions(driver)
    if not versions:
        return Check(name, "not-run", "the libraries' versions cannot be read")
    mismatched = [path for path in versions if versions[path] != driver.module]
    if not mismatched:
        return Check(name, "ok", f"{driver.module}, as the libraries are")

    detail = f"{driver.module}, with libraries of {versions[mismatched[0]]}"
    remedy = "Reboot, or remove the other driver."
    if all("compat" in path for path in mismatched):
        if driver.started:
            return Check(name, "ok", f"{detail} by forward compatibility")
        remedy = "Take it off the library path."
    message = f"The kernel module is {driver.module}, and the loader finds {mismatched[0]}."
    return Check(name, "problem", detail, Finding("driver-mismatch", message, remedy))


def _library_versions(driver: Driver) -> dict[str, str]:
    """Returns, by path, the version in the file name of each driver library that has one."""
    versions = {}
    for path in driver.libraries.values():
        match = re.search(r"\.so\.(\d{3,}\.[\d.]+)$", path)
        if match:
            versions[path] = match[1]
    return versions


def _check_cuda_starts(survey: Survey) -> Check:
    """Reports whether CUDA started on the host, or why that was not tried."""
    driver = survey.driver
    if driver.started is None:
        why = "starting it would load nvidia-uvm" if survey.gpus else "no GPU answers"
        return Check("cuda", "not-run", why)
    if driver.started:
        return Check("cuda", "ok", "it starts")
    return Check("cuda", "problem", driver.start_error, _explain_start_error(driver.start_error))


def _explain_start_error(output: str) -> Finding:
    """Returns the likeliest cause of an error that CUDA printed when it failed to start."""
    causes = diagnose_text(output).errors
    if causes:
        return causes[0].finding
    return Finding("gpu-not-visible", f"CUDA does not start: {output}", "Read `dmesg`, and reboot.")


def _check_mig(gpus: Sequence[Gpu]) -> Check:
    """Checks that every GPU in MIG mode has an instance to run on."""
    if not gpus:
        return Check("mig", "not-run", "no GPU answers")
    in_mig_mode = [gpu for gpu in gpus if gpu.mig]
    if not in_mig_mode:
        return Check("mig", "ok", "off")
    indices = dict.fromkeys(str(gpu.index) for gpu in in_mig_mode)
    detail = f"on for GPU {some(indices)}"
    without_instance = [gpu for gpu in in_mig_mode if gpu.lacks_an_instance]
    if not without_instance:
        return Check("mig", "ok", detail)
    status: Status = "problem" if len(without_instance) == len(gpus) else "warning"
    return Check("mig", status, detail, no_instance(without_instance[0]))


def _docker_denies_access(engine: EngineFacts) -> Check:
    """Reports that this user may not use Docker. That is a warning if another engine works."""
    code = engine.refusals["docker"].code
    remedy = "Join the group docker, and log in again."
    finding = Finding(code, "Docker runs, but denies you access.", remedy)
    status: Status = "warning" if engine.name else "problem"
    return Check("docker", status, "access denied", finding)


def _check_engine(engine: EngineFacts) -> Check:
    """Checks that `build` has a container engine to use, and that the engine is on this host."""
    if engine.name is None:
        last_refusal = list(engine.refusals.values())[-1]
        return Check("engine", "problem", "none can run", last_refusal)
    if engine.is_remote:
        message = "The engine is on another host, which has GPUs and a disk of its own."
        finding = Finding("engine-error", message, "Run imagesmith on that host.")
        return Check("engine", "warning", f"{engine.name}, remote", finding)
    if engine.version:
        return Check("engine", "ok", f"{engine.name} {engine.version}")
    podman = "the embedded Podman" if engine.name == "embedded" else "Podman"
    detail = f"`build` would use {podman}; it was not started"
    if engine.refusals:
        detail = f"no {' or '.join(engine.refusals)} answers, so {detail}"
    return Check("engine", "not-run", detail)


def _check_buildkit(engine: EngineFacts) -> Check:
    """Checks that Docker is new enough for build mounts, and has a client for BuildKit."""
    if not engine.name:
        return Check("buildkit", "not-run", "no engine")
    if engine.name != "docker":
        return Check("buildkit", "not-run", "Podman needs none")
    if not at_least(engine.version or "", "20.10"):
        message = f"Docker {engine.version} lacks build mounts."
        finding = Finding("engine-error", message, "Use 20.10 or later.")
        return Check("buildkit", "problem", "too old", finding)
    if engine.builder:
        return Check("buildkit", "ok", f"through {engine.builder}")
    message = "No Docker client here can use BuildKit, so `build` will fetch buildx."
    remedy = "To build with no network, install the buildx plugin."
    finding = Finding("engine-error", message, remedy)
    return Check("buildkit", "warning", "no client has it", finding)


def _check_passthroughs(survey: Survey) -> list[Check]:
    """Checks each way to give a container a GPU. A broken way is a warning if another works."""
    ways = survey.engine.ways
    if not ways:
        if not survey.engine.name:
            why = "no engine"
        elif survey.gpus:
            why = "no whole GPU is allowed"
        else:
            why = "no GPU answers"
        return [Check(f"hand-over: {mode}", "not-run", why) for mode in _NEEDS]

    status_if_broken: Status = "warning" if any(way.is_usable for way in ways) else "problem"
    checks = [_check_passthrough(way, status_if_broken) for way in ways]
    if not any(way.offered for way in ways):
        message = "Containers cannot be given a GPU."
        finding = Finding("gpu-not-visible", message, "Install the NVIDIA Container Toolkit.")
        checks.append(Check("hand-over", "problem", "none", finding))
    return checks


def _check_passthrough(way: PassthroughFacts, status_if_broken: Status) -> Check:
    """Checks that one way to give a container a GPU is set up, up to date, and worked if tried."""
    name = f"hand-over: {way.mode}"
    if not way.offered:
        return Check(name, "not-run", f"it needs {_NEEDS[way.mode]}")
    if way.stale:
        message = f"The CDI spec names files that are gone, such as {way.stale[0]}."
        remedy = "Run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`."
        finding = Finding("gpu-not-visible", message, remedy)
        return Check(name, status_if_broken, "out of date", finding)
    if way.worked is None:
        return Check(name, "ok", "set up; --image IMAGE tries it")
    if way.worked:
        return Check(name, "ok", "CUDA started in a container")
    return Check(name, status_if_broken, "a container got no GPU", _explain_start_error(way.output))


def _check_disk(folder: Folder) -> Check:
    """Checks that a folder can be written, and has enough free space for its role."""
    name = f"disk: {folder.role}"
    if folder.free is None:
        return Check(name, "not-run", f"{folder.path} cannot be read")
    detail = f"{size(folder.free)} free in {folder.path}"
    if not folder.writable:
        message = f"{folder.path} cannot be written."
        finding = Finding("host-trouble", message, "Set IMAGESMITH_HOME to another place.")
        return Check(name, "problem", detail, finding)
    enough = _ENOUGH[folder.role]
    if folder.free < enough:
        status: Status = "problem" if folder.free < enough / 4 else "warning"
        message = f"{folder.path} should have {size(enough)} free."
        return Check(name, status, detail, Finding("disk-full", message, "Free some space."))
    return Check(name, "ok", detail)
