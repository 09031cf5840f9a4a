"""Finds the variables of a conda environment's activation that the image's own settings can hold.

A pod's `command`, `docker exec` and `--entrypoint` skip the entrypoint, which runs the scripts.
"""

import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from imagesmith._util import disk_cache
from imagesmith._util.code_hash import code_hash
from imagesmith.builder.activation_script import Activation
from imagesmith.builder.conda_environment import checksums, project_script
from imagesmith.builder.steps import VENV
from imagesmith.resolve.asked import digest_of
from imagesmith.resolve.cell import Cell, Environment

_OF_ACTIVATION = re.compile(r"etc/conda/(env_vars\.d/[^/]+\.json|activate\.d/[^/]+\.sh)")


def activation_variables(cell: Cell) -> dict[str, str]:
    """Returns what activating the cell's environment surely sets. This downloads its packages."""
    if not cell.conda:
        return {}
    of_project = project_script(cell)
    rules = code_hash([Activation.__module__], [checksums(cell.conda.locked), of_project])
    key = f"fetched/activation/{digest_of(rules)}"
    stored = disk_cache.load(key)
    if stored is None:
        stored = json.dumps(_variables_of(cell.conda, of_project)).encode()
        disk_cache.store(key, stored)
    return dict(json.loads(stored))


def _variables_of(environment: Environment, of_project: str) -> dict[str, str]:
    """Follows the files of the activation, in the same order as the `activated` script."""
    paths: set[str] = set()
    texts: dict[str, str] = {}
    for archive in environment.channels.fetch_all(environment.locked.packages):
        names, of_package = _read(archive)
        paths.update(names)
        texts |= of_package

    def has_path(path: str) -> bool:
        name = str(PurePosixPath(path)).removeprefix(f"{VENV}/")
        return name in paths or any(other.startswith(f"{name}/") for other in paths)

    activation = Activation(has_path, {"CONDA_PREFIX": VENV})
    for name in sorted(name for name in texts if name.endswith(".json")):
        with suppress(ValueError, AttributeError):  # the activation reports a damaged file
            for variable, value in json.loads(texts[name]).items():
                activation.export(variable, str(value))
    for name in sorted(name for name in texts if name.endswith(".sh")):
        activation.follow(texts[name])
    activation.follow(of_project)
    return activation.variables


def _read(archive: Path) -> tuple[list[str], dict[str, str]]:
    """Returns the paths in a package, and the text of its activation files as it is installed."""
    import asyncio  # these are slow to import

    from rattler.package_streaming import PackageArchive

    async def read() -> tuple[list[str], dict[str, str]]:
        package = await PackageArchive.from_path(archive)
        entries = {str(entry.relative_path): entry for entry in (await package.paths_json()).paths}
        wanted = list(filter(_OF_ACTIVATION.fullmatch, entries))
        contents = await package.read_files(wanted) if wanted else {}
        texts = {}
        for name, content in contents.items():
            text = (content or b"").decode(errors="replace")
            prefix = entries[str(name)].prefix_placeholder
            texts[str(name)] = text.replace(prefix.placeholder, VENV) if prefix else text
        return list(entries), texts

    try:
        return asyncio.run(read())
    except Exception:  # rattler's errors share no base class
        return [], {}  # such as a package from before paths.json; its installation is the judge
