"""`certify`, for the folder of a virtual or conda environment."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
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
    given: str,
    archs: Sequence[int],
    asked: Testing,
    options: Options,
    host: Host,
    progress: Progress,
) -> list[Result]:
    path = abspath(paths.expanded(given))  # noqa: PTH100 - a link may lead elsewhere on a node
    if options.inputs.mounts or options.interpreter:
        message = "An environment has its own Python, and sees the host's files."
        raise InputError(message, "Leave out --mount and --interpreter.")
    if options.inputs.variables and not options.workloads:
        raise InputError(
            "--env is for a workload, and there is none.", "Give its command after `--`."
        )
    if asked.on and not archs:
        raise InputError(
            "An environment does not say which GPU it is for.", "With --on, pass --arch too."
        )
    with ExitStack() as stack:
        runner = stack.enter_context(
            closing(runner_for(asked, archs, None, host, Network.from_host(indexes=False)))
        )
        files = Path(path)
        if not files.exists() and (address := runner.shell_on(archs[0]) if asked.on else None):
            from imagesmith.runners.ssh_hosts import copy_environment  # slow to import

            progress.notice(f"{path} is not here, so it is copied from {address} to be scanned.")
            files = Path(stack.enter_context(scratch.scratch_dir()))
            copy_environment(address, path, files)
        _require_an_environment(files, path)
        if not archs and not host.gpus:
            raise host.no_gpu(
                "Certify on a host with one, or add --arch to inspect the environment."
            )
        certifier = EnvironmentCertifier(
            path, files, runner, replace(options, interpreter=f"{path}/bin/python")
        )
        if asked.on:
            return side_by_side(
                certifier.certify, path, certifier.digest, archs, progress, runner.stop
            )
        results = []
        for arch in archs or host.archs:
            results.append(certifier.certify(arch, task := Task(progress, f"{path} on sm_{arch}")))
            task.done(results[-1].verdict)
        return results


def _require_an_environment(files: Path, path: str) -> None:
    remedy = "Give an image, or the folder that holds an environment's bin/python."
    if not files.exists():
        raise InputError(f"There is no folder {path} on this host.", remedy)
    if not is_environment(files):
        raise InputError(f"{path} is not a virtual or conda environment.", remedy)
    if not (files / "bin/python").is_symlink() and not (files / "bin/python").exists():
        raise InputError(f"{path} has no Python.", "Install one in it.")
