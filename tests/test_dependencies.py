"""What the source imports is declared."""

import ast
import sys
import tomllib
from importlib.metadata import files
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[1]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def test_every_import_is_declared():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    texts = project["dependencies"] + project["optional-dependencies"]["kubernetes"]
    declared = {canonicalize_name(Requirement(text).name) for text in texts}
    # A framework's prepare.py and warm.py run in a build.
    paths = [p for p in CHECKOUT.glob("imagesmith/**/*.py") if p.stem not in ("prepare", "warm")]
    modules = {name for path in paths for name in imported_by(path)}
    provided = {file.parts[0].partition(".")[0] for name in declared for file in files(name)}
    assert modules - sys.stdlib_module_names - provided == {"imagesmith"}
