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
    files: dict[str, CheckFile] = {}
    for path in paths:
        file = _read(path)
        if files.setdefault(file.name, file) != file:
            raise InputError(f"Two files of checks are named {path.name}.", "Rename one of them.")
    return tuple(files.values())


def _read(path: Path) -> CheckFile:
    source = read_bytes(path, "Name a Python file.")
    if not json.detect_encoding(source).startswith("utf-8"):  # Python reads no such source
        source = read_text(path, "Name a Python file.").encode()
    try:
        tree = ast.parse(source, str(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = f"{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}"
        raise InputError(f"{path}:{problem}.", "Correct that file of checks.") from None
    functions: list[str] = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if node.name.startswith("check_"):
            if fault := _fault(node, tree, functions):
                raise InputError(f"{path}:{node.lineno}: {node.name} {fault}.", _EXAMPLE)
            functions.append(node.name)
    if not functions:
        raise InputError(f"{path} has no function whose name starts with check_.", _EXAMPLE)
    name = re.sub(r"\W+", "_", path.stem, flags=re.ASCII)
    digest = hashlib.sha256(source).hexdigest()
    return CheckFile(name, _framework(path, tree), tuple(functions), digest, source)


def _fault(
    node: ast.FunctionDef | ast.AsyncFunctionDef, tree: ast.Module, seen: list[str]
) -> str | None:
    """One that is hidden or replaced would never run, and nobody would know."""
    if node not in tree.body:
        return "is not at the top level"
    if node.name in seen:
        return "is defined twice"
    count = len([*node.args.posonlyargs, *node.args.args])
    fits = node.decorator_list or node.args.vararg or count - len(node.args.defaults) <= 1 <= count
    return None if fits else "must take one argument"


def _framework(path: Path, tree: ast.Module) -> str:
    """The one that FRAMEWORK names, or else the only one that the file imports, if any."""
    found: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name("FRAMEWORK")], ast.Constant(value)) if node in tree.body:
                named = str(value).lower()
                is_known = named in (*plugins.frameworks(), NO_FRAMEWORK)
                found = {named} if is_known else set(plugins.frameworks())
                break
            case ast.Import(names):
                modules = [alias.name for alias in names]
            case ast.ImportFrom(str(module)):
                modules = [module]
            case _:
                continue
        tops = {module.partition(".")[0] for module in modules}
        found |= {name for name, plugin in plugins.frameworks().items() if plugin.module in tops}
    if len(found) > 1:
        known = ", ".join([*plugins.frameworks(), NO_FRAMEWORK])
        raise InputError(
            f"{path} does not show which framework it checks.",
            f'Add a line such as FRAMEWORK = "torch", with one of: {known}.',
        )
    return found.pop() if found else NO_FRAMEWORK
