"""Which checks a job runs."""

import importlib
from typing import Any, Dict, List, Sequence

from imagesmith.suite.catalog import NO_FRAMEWORK, Check, load_checks, operator_spec
from imagesmith.suite.device import Device
from imagesmith.suite.user_checks import user_checks


def checks_of(job: Dict[str, Any], framework: str, libraries: Sequence[str]) -> List[Check]:
    """Lists all that runs on a framework: its own checks, its libraries' and the user's."""
    plugins = job["plugins"]
    found = []
    if framework != NO_FRAMEWORK:
        found += load_checks(framework, plugins[framework]["package"])
    for library in libraries:
        if plugins[library]["framework"] == framework:
            for each in load_checks(library, plugins[library]["package"]):
                found.append(each._replace(lane=library) if each.lane == "main" else each)
    return found + user_checks(job["own"], framework)


def sweep_of(job: Dict[str, Any], framework: str, device: Device) -> List[Check]:
    """Lists a check for each of the framework's operators. Only the framework knows them."""
    sweep = importlib.import_module(job["plugins"][framework]["package"] + ".sweep")
    return [
        Check(operator_spec(framework, name, sweep.component_of(name)), body)
        for name, body in sweep.operators(device).items()
    ]
