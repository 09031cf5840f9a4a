"""What the commands that run the suite share: their options, their runner and their answers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.certify.result import Result
from imagesmith.config import values
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.flags import read_flag
from imagesmith.config.workloads import read_inputs, ready
from imagesmith.engine.interface import Engine
from imagesmith.gpu.discovery import Host
from imagesmith.model import answers
from imagesmith.model.choices import ENTRYPOINT, GPU_ACCESS
from imagesmith.model.errors import InputError
from imagesmith.model.verdict import Policy
from imagesmith.options import arguments
from imagesmith.options.testing import Testing
from imagesmith.pick.suggest import better_build
from imagesmith.resolve.cell import Plan
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.environment import EnvironmentRunner
from imagesmith.runners.interface import Options, Runner
from imagesmith.workflows.store import checks_of


def options_of(asked: Testing) -> Options:
    inputs = read_inputs(asked.env, asked.mount, Path.cwd())
    exercise = arguments.command_line("--exercise", asked.exercise) if asked.exercise else []
    if exercise and not asked.workload:
        message = "--exercise runs against a server, and none is named."
        raise InputError(message, "Give the server's command after `--`.")
    return Options(
        Policy(asked.strict, read_flag("waive", values.waiver, asked.waive), deep=asked.deep),
        arguments.one_of("gpu_access", asked.gpu_access, GPU_ACCESS),
        asked.timeout,
        checks=read_check_files(asked.checks),
        entrypoint=arguments.one_of("entrypoint", asked.entrypoint, ENTRYPOINT),
        reuse=not asked.force,
        workloads=(ready(asked.workload, exercise, inputs),) if asked.workload else (),
        inputs=inputs,
        wheelhouse=asked.wheelhouse,
    )


def with_matrix(options: Options, plan: Plan) -> Options:
    """Adds what a matrix demands of its images, what it waives, and what its workloads get."""
    matrix = plan.matrix
    workloads = [each for cell in plan.cells[:1] for each in cell.extras.workloads]
    options = replace(options, workloads=(*workloads, *options.workloads))
    waive = tuple(dict.fromkeys([*options.policy.waive, *matrix.waive]))
    return replace(options, policy=replace(options.policy, waive=waive), drivers=matrix.drivers)


def runner_for(
    asked: Testing, archs: Sequence[int], engine: Engine | None, host: Host, network: Network
) -> Runner:
    """With no engine, it is for an environment."""
    if not asked.on:
        return ContainerRunner(engine, host) if engine else EnvironmentRunner(host)
    from imagesmith.config.targets import find_target  # these are slow to import
    from imagesmith.runners.remote import RemoteRunner, backend_for

    target = find_target(asked.on, asked.targets, list(archs), for_images=engine is not None)
    return RemoteRunner(asked.on, target, backend_for(target, engine), engine, network)


def results_of(results: Iterable[Result]) -> tuple[answers.Result, ...]:
    return tuple(map(_result, results))


def _result(result: Result) -> answers.Result:
    return answers.Result(
        cell=result.cell,
        image=result.image,
        image_id=result.image_id,
        arch=str(result.arch),
        verdict=result.verdict,
        certified_tags=result.certified_tags,
        driver_floor=result.driver_floor,
        gpu=answers.Gpu(**result.gpu.model_dump()) if result.gpu else None,
        own_driver=result.own_driver,
        seconds=result.seconds,
        certificate=result.certificate,
        log=result.log,
        findings=result.findings,
        checks=checks_of(result.checks),
        build=None if result.is_environment else better_build(result),
        ran_on=answers.Place(**result.ran_on.model_dump()) if result.ran_on else None,
        reused=result.ran_at is not None,
        ran_at=result.ran_at,
        covers=result.covers,
        workloads=result.workloads,
        libraries=result.libraries,
        cuda_libraries=result.cuda_libraries,
        environment=result.is_environment,
        pushed=result.pushed,
    )
