"""Reads the files that a matrix points to. None of them is run on the host."""

import ast
import configparser
import email
import re
import tomllib
import zipfile
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.extras import Extension, Extras, GivenWheel
from imagesmith.config.matrix import ExtensionEntry, Matrix
from imagesmith.config.requirements_file import read_requirements
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import InputError
from imagesmith.model.platform import ARM64


def read_extras(matrix: Matrix, folder: Path) -> Extras:
    """Paths in a matrix start from its own `folder`."""

    def located(names: tuple[str, ...]) -> list[Path]:
        return [folder / paths.expanded(name) for name in names]

    files = [read_requirements(path) for path in located(matrix.requirements)]
    extensions = [_extension(entry, folder) for entry in matrix.extensions]
    names = [extension.name for extension in extensions]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"The extension {twice} is listed twice.", "Remove one of them.")
    return Extras(
        (*matrix.pip, *(text for requirements, _ in files for text in requirements)),
        tuple(text for _, constraints in files for text in constraints),
        tuple(extensions),
        read_check_files(located(matrix.checks)),
        tuple(map(_wheel, located(matrix.wheel))),
    )


def _extension(entry: ExtensionEntry, matrix_folder: Path) -> Extension:
    folder, env = matrix_folder / paths.expanded(entry.source), tuple(entry.env.items())
    if not (entry.source.startswith((".", "~")) or "/" in entry.source or folder.is_dir()):
        try:
            text = values.requirement(entry.source)
        except ValueError as error:
            raise InputError(f"extensions: {error}.", "Name a package, or a folder.") from None
        name = str(canonicalize_name(Requirement(text).name))
        return Extension(name, None, text, entry.framework, (), entry.build_requires, env)
    if not any((folder / file).is_file() for file in ("pyproject.toml", "setup.py")):
        raise InputError(
            f"The extension {folder} has no pyproject.toml or setup.py.",
            "Name a folder that pip could install.",
        )
    try:
        file = folder / "pyproject.toml"
        settings = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
        project = settings.get("project", {})
        name = entry.name or project.get("name") or _setuptools_name(folder)
        needs = tuple(map(values.requirement, project.get("dependencies", ())))
        tools = tuple(map(values.requirement, settings.get("build-system", {}).get("requires", ())))
        name = name and canonicalize_name(name, validate=True)
    except (ValueError, SyntaxError, TypeError, AttributeError, configparser.Error) as error:
        raise InputError(f"Cannot read the extension {folder}: {error}.", "Correct it.") from None
    if not name:
        raise InputError(
            f"The extension {folder} does not state its name.",
            f"Give it in the matrix: {{source: {entry.source}, name: PACKAGE}}.",
        )
    return Extension(name, folder, "", entry.framework, needs, (*tools, *entry.build_requires), env)


def _setuptools_name(folder: Path) -> Any:
    config = configparser.ConfigParser(interpolation=None)
    config.read(folder / "setup.cfg", "utf-8")
    if (folder / "setup.py").is_file():
        for node in ast.walk(ast.parse((folder / "setup.py").read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
                for keyword in node.keywords:
                    if keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                        return keyword.value.value
    return config.get("metadata", "name", fallback=None)


def _wheel(path: Path) -> GivenWheel:
    remedy = "Give an aarch64 wheel of torch or CuPy, under the name that it was published with."
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
        with zipfile.ZipFile(path) as archive:
            member = next(
                n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)
            )
            listed = email.message_from_bytes(archive.read(member)).get_all("Requires-Dist") or []
        requires = tuple(values.requirement(text) for text in listed if "extra" not in text)
    except (OSError, ValueError, zipfile.BadZipFile, StopIteration) as error:
        problem = getattr(error, "strerror", None) or str(error) or "it has no metadata"
        raise InputError(f"Cannot read the wheel {path}: {problem}.", remedy) from None
    framework = re.sub(r"-cuda\w+$", "", name)
    if framework not in recipes() or not recipes()[framework].runs_on_jetson:
        raise InputError(f"{path.name} is not a framework that Jetson images can hold.", remedy)
    if not any(tag.platform.endswith(ARM64.machine) for tag in tags):
        raise InputError(f"{path.name} is not built for a Jetson's CPU.", remedy)
    minors = (re.fullmatch(r"cp3(\d+)m?", tag.abi) for tag in tags)
    pythons = tuple(sorted({f"3.{minor[1]}" for minor in minors if minor}))
    return GivenWheel(path, framework, version.public, pythons, requires)
