"""Which checks a job runs."""

from typing import Any, Dict, List, Sequence

from imagesmith.suite.catalog import Check, load_checks
from imagesmith.suite.user_checks import user_checks


def checks_of(job: Dict[str, Any], framework: str, libraries: Sequence[str]) -> List[Check]:
    """Lists all that runs on a framework: its own checks, its libraries' and the user's."""
    plugins = job["plugins"]
    found = load_checks(framework, plugins[framework]["package"])
    for library in libraries:
        if plugins[library]["framework"] == framework:
            checks = load_checks(library, plugins[library]["package"])
            found += [each._replace(lane=library) for each in checks]
    return found + user_checks(job["own"], framework)
