"""Lists the checks that a job runs."""

import importlib
from typing import Any, Dict, List, Sequence

from imagesmith.suite.catalog import NO_FRAMEWORK, Check, load_checks, operator_spec
from imagesmith.suite.device import Device
from imagesmith.suite.user_checks import user_checks


def checks_of(job: Dict[str, Any], framework: str, libraries: Sequence[str]) -> List[Check]:
    """Returns every check that runs on a framework: its own, its libraries' and the user's.

    A library's checks get a lane of their own, unless they name a lane.
    """
    plugins = job["plugins"]
    checks = []
    if framework != NO_FRAMEWORK:
        checks += load_checks(framework, plugins[framework]["package"])
    for library in libraries:
        if plugins[library]["framework"] != framework:
            continue
        for check in load_checks(library, plugins[library]["package"]):
            if check.lane == "main":
                check = check._replace(lane=library)
            checks.append(check)
    return checks + user_checks(job["own"], framework)


def sweep_of(job: Dict[str, Any], framework: str, device: Device) -> List[Check]:
    """Returns one check for each operator of the framework, which must be imported to list them."""
    sweep = importlib.import_module(job["plugins"][framework]["package"] + ".sweep")
    checks = []
    for name, body in sweep.operators(device).items():
        spec = operator_spec(framework, name, sweep.component_of(name))
        checks.append(Check(spec, body))
    return checks
