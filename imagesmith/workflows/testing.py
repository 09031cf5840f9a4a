"""What the commands that run the suite share: their options, their runner and their answers."""

import re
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
from imagesmith.model.answers import testing as answers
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


def options_of(testing: Testing) -> Options:
    """Parses the user's testing options, reads the files they name, and returns a run's options."""
    inputs = read_inputs(testing.env, testing.mount, Path.cwd())
    exercise = []
    if testing.exercise:
        exercise = arguments.command_line("--exercise", testing.exercise)
    if exercise and not testing.workload:
        message = "--exercise runs against a server, and none is named."
        raise InputError(message, "Give the server's command after `--`.")
    waivers = read_flag("waive", values.waiver, testing.waive)
    checks = read_check_files(testing.checks)
    workloads = []
    if testing.workload:
        workloads.append(ready(testing.workload, exercise, inputs))
    if testing.user is not None and not re.fullmatch(r"\w[\w.-]*(:\w[\w.-]*)?", testing.user):
        raise InputError(f"--user: '{testing.user}' is no user.", "Write it as 1000, or app:staff.")
    policy = Policy(testing.strict, waivers, deep=testing.deep)
    return Options(
        replace(policy, user=testing.user, read_only=testing.read_only),
        testing.gpu_access,
        testing.timeout,
        checks=checks,
        entrypoint=testing.entrypoint,
        reuse=not testing.force,
        workloads=tuple(workloads),
        inputs=inputs,
        wheelhouse=testing.wheelhouse,
    )


def with_matrix(options: Options, plan: Plan) -> Options:
    """Returns the options with the matrix's workloads, waivers and oldest drivers added."""
    workloads = options.workloads
    if plan.cells:  # every cell has the same workloads
        workloads = (*plan.cells[0].extras.workloads, *workloads)
    waivers = tuple(dict.fromkeys([*options.policy.waive, *plan.matrix.waive]))
    policy = replace(options.policy, waive=waivers)
    options = replace(options, drivers=plan.matrix.drivers, data_centre=plan.matrix.data_centre)
    return replace(options, workloads=workloads, policy=policy)


def runner_for(
    testing: Testing, archs: Sequence[int], engine: Engine | None, host: Host, network: Network
) -> Runner:
    """Returns the runner of the suite: on the target of --on, or else on this host.

    With no engine, the runner is for a Python environment and not for an image.
    """
    if testing.on:
        from imagesmith.config.targets import find_target  # these are slow to import
        from imagesmith.runners.remote import RemoteRunner, backend_for

        for_images = engine is not None
        target = find_target(testing.on, testing.targets, list(archs), for_images=for_images)
        return RemoteRunner(testing.on, target, backend_for(target, engine), engine, network)
    if engine:
        return ContainerRunner(engine, host)
    return EnvironmentRunner(host)


def results_of(results: Iterable[Result]) -> tuple[answers.Result, ...]:
    """Converts the certifier's results to the API's type for them."""
    return tuple(map(_convert_result, results))


def _convert_result(result: Result) -> answers.Result:
    """Converts one result to the API's type, and adds a command for a better image if one helps."""
    gpu = place = build_command = None
    if result.gpu:
        gpu = answers.Gpu(**result.gpu.model_dump())
    if result.ran_on:
        place = answers.Place(**result.ran_on.model_dump())
    if not result.is_environment:
        build_command = better_build(result)
    return answers.Result(
        cell=result.cell,
        image=result.image,
        image_id=result.image_id,
        arch=str(result.arch),
        verdict=result.verdict,
        certified_tags=result.certified_tags,
        driver_floor=result.driver_floor,
        gpu=gpu,
        own_driver=result.own_driver,
        seconds=result.seconds,
        certificate=result.certificate,
        log=result.log,
        findings=result.findings,
        checks=checks_of(result.checks),
        build=build_command,
        ran_on=place,
        reused=result.ran_at is not None,
        ran_at=result.ran_at,
        covers=result.covers,
        workloads=result.workloads,
        libraries=result.libraries,
        cuda_libraries=result.cuda_libraries,
        environment=result.is_environment,
        pushed=result.pushed,
        tags=result.tags,
    )
