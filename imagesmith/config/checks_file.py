"""A file of the user's own checks. It is parsed here, and run only inside an image."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from imagesmith._util.text_files import read_bytes, read_text
from imagesmith.compat import plugins
from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import InputError
from imagesmith.suite.catalog import NO_FRAMEWORK

_EXAMPLE = "Write functions such as `def check_scale(gpu):` at the top level of the file."


def read_check_files(paths: Iterable[Path]) -> tuple[CheckFile, ...]:
    """Parses files of checks. Two different files must not have the same name."""
    files: dict[str, CheckFile] = {}
    for path in paths:
        file = _read_check_file(path)
        if files.setdefault(file.name, file) != file:
            raise InputError(f"Two files of checks are named {path.name}.", "Rename one of them.")
    return tuple(files.values())


def _read_check_file(path: Path) -> CheckFile:
    """Parses one file of checks, and finds its checks and its framework."""
    source = read_bytes(path, "Name a Python file.")
    if not json.detect_encoding(source).startswith("utf-8"):  # Python reads no UTF-16 source
        source = read_text(path, "Name a Python file.").encode()
    try:
        tree = ast.parse(source, str(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        problem = getattr(error, "msg", error)
        raise InputError(f"{path}:{line}: {problem}.", "Correct that file of checks.") from None
    functions = _check_names(path, tree)
    name = re.sub(r"\W+", "_", path.stem, flags=re.ASCII)
    digest = hashlib.sha256(source).hexdigest()
    return CheckFile(name, _framework_of(path, tree), tuple(functions), digest, source)


def _check_names(path: Path, tree: ast.Module) -> list[str]:
    """Returns the names of the check_ functions. Raises InputError if one could not run."""
    names: list[str] = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if node.name.startswith("check_"):
            if reason := _why_it_cannot_run(node, tree, names):
                raise InputError(f"{path}:{node.lineno}: {node.name} {reason}.", _EXAMPLE)
            names.append(node.name)
    if not names:
        raise InputError(f"{path} has no function whose name starts with check_.", _EXAMPLE)
    return names


def _why_it_cannot_run(
    node: ast.FunctionDef | ast.AsyncFunctionDef, tree: ast.Module, earlier_names: list[str]
) -> str | None:
    """Returns why a check function could not run, or None if it can.

    A check that is nested or defined twice would be skipped, and nobody would know.
    """
    if node not in tree.body:
        return "is not at the top level"
    if node.name in earlier_names:
        return "is defined twice"
    if node.decorator_list or node.args.vararg:
        return None
    most_arguments = len(node.args.posonlyargs) + len(node.args.args)
    fewest_arguments = most_arguments - len(node.args.defaults)
    if fewest_arguments <= 1 <= most_arguments:
        return None
    return "must take one argument"


def _framework_of(path: Path, tree: ast.Module) -> str:
    """Returns the framework that a file's FRAMEWORK names, or else the only one that it imports."""
    known = [*plugins.frameworks(), NO_FRAMEWORK]
    stated = _stated_framework(tree)
    if stated in known:
        return stated
    if stated is None:
        modules = _imported_modules(tree)
        imported = [
            name for name, plugin in plugins.frameworks().items() if plugin.module in modules
        ]
        if not imported:
            return NO_FRAMEWORK
        if len(imported) == 1:
            return imported[0]
    raise InputError(
        f"{path} does not show which framework it checks.",
        f'Add a line such as FRAMEWORK = "torch", with one of: {", ".join(known)}.',
    )


def _stated_framework(tree: ast.Module) -> str | None:
    """Returns the value of a top-level `FRAMEWORK = "..."` in lower case, if there is one."""
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name("FRAMEWORK")], ast.Constant(value)):
                return str(value).lower()
    return None


def _imported_modules(tree: ast.Module) -> set[str]:
    """Returns the top-level names of all modules that are imported anywhere in a file."""
    modules = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                modules += [alias.name for alias in aliases]
            case ast.ImportFrom(str(module)):
                modules.append(module)
    return {module.partition(".")[0] for module in modules}
