"""The steps of `certify` for the folder of a virtual or conda environment."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os.path import abspath
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith.certify.certifier import side_by_side
from imagesmith.certify.environment import EnvironmentCertifier, is_environment
from imagesmith.certify.result import Result
from imagesmith.gpu.discovery import Host
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress, Task
from imagesmith.options.testing import Testing
from imagesmith.runners.interface import Options
from imagesmith.workflows.testing import runner_for


def certify_environment(
    folder: str,
    archs: Sequence[int],
    testing: Testing,
    options: Options,
    host: Host,
    progress: Progress,
) -> list[Result]:
    """Tests the environment in the folder on each arch, here or on the target of --on."""
    path = abspath(paths.expanded(folder))  # noqa: PTH100 - a link may lead elsewhere on a node
    _refuse_unusable_options(archs, testing, options)
    with ExitStack() as cleanup:
        runner = runner_for(testing, archs, None, host, Network.from_host(indexes=False))
        cleanup.callback(runner.close)
        local_files = Path(path)
        if testing.on and not local_files.exists():
            address = runner.shell_on(archs[0])
            if address:
                local_files = _copy_from_host(address, path, cleanup, progress)
        _require_environment(local_files, path)
        if not archs and not host.gpus:
            remedy = "Certify on a host with one, or add --arch to inspect the environment."
            raise host.no_gpu(remedy)
        options = replace(options, interpreter=f"{path}/bin/python")
        certifier = EnvironmentCertifier(path, local_files, runner, options)
        if testing.on:
            return side_by_side(
                certifier.certify, path, certifier.digest, archs, progress, runner.stop
            )
        results = []
        for arch in archs or host.archs:
            task = Task(progress, f"{path} on sm_{arch}")
            result = certifier.certify(arch, task)
            task.done(result.verdict)
            results.append(result)
        return results


def _refuse_unusable_options(archs: Sequence[int], testing: Testing, options: Options) -> None:
    """Refuses the options that mean nothing for an environment, and --on without --arch."""
    if options.inputs.mounts or options.interpreter:
        message = "An environment has its own Python, and sees the host's files."
        raise InputError(message, "Leave out --mount and --interpreter.")
    if options.policy.user or options.policy.read_only:
        message = "An environment runs as you, on the host's files."
        raise InputError(message, "Leave out --user and --read-only.")
    if options.inputs.variables and not options.workloads:
        message = "--env is for a workload, and there is none."
        raise InputError(message, "Give its command after `--`.")
    if testing.on and not archs:
        message = "An environment does not say which GPU it is for."
        raise InputError(message, "With --on, pass --arch too.")


def _copy_from_host(address: str, path: str, cleanup: ExitStack, progress: Progress) -> Path:
    """Copies an environment over SSH into a scratch folder, which `cleanup` will delete."""
    from imagesmith.runners.ssh_hosts import copy_environment  # slow to import

    progress.notice(f"{path} is not here, so it is copied from {address} to be scanned.")
    copy = Path(cleanup.enter_context(scratch.scratch_dir()))
    copy_environment(address, path, copy)
    return copy


def _require_environment(local_files: Path, path: str) -> None:
    """Raises an InputError unless the folder is an environment with a Python. `path` names it."""
    remedy = "Give an image, or the folder that holds an environment's bin/python."
    if not local_files.exists():
        raise InputError(f"There is no folder {path} on this host.", remedy)
    if not is_environment(local_files):
        raise InputError(f"{path} is not a virtual or conda environment.", remedy)
    python = local_files / "bin/python"
    if not python.is_symlink() and not python.exists():
        raise InputError(f"{path} has no Python.", "Install one in it.")
