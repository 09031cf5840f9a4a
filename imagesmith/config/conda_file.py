"""Reads conda's environment.yml. Its packages are taken from PyPI, or else from apt."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagesmith._util.addresses import masked
from imagesmith._util.text import some
from imagesmith.compat.tables import bundled
from imagesmith.config import values
from imagesmith.config.indexes import torch_build
from imagesmith.config.packages import Packages
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.yaml_file import Document, read_document
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.versions import series

_REMEDY = "Correct the lines that are named."
_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>\w[\w.-]*)\s*"
    r"(?P<version>(?:[<>!~=]*\s*[\d*][\w.*+!]*\s*,?\s*?)*?)"
    r"(?:[=\s]\s*(?P<build>(?![\d.*]+$)[\w*.+]+|(?<=\d=)\d+))?"
)


def read_environment(path: Path, reader: RequirementsReader, problems: Problems) -> Packages:
    """Returns the packages and variables of an environment.yml. Bad lines go to `problems`."""
    document = read_document(path, _REMEDY, free_text="variables")
    settings = document.value if isinstance(document.value, dict) else {}
    if not isinstance(settings.get("dependencies"), list):
        raise InputError(f"{path}:1: it has no list of dependencies.", "Name a conda environment.")
    packages = Packages(files=(path,))
    left_out = []
    for number, entry in enumerate(settings["dependencies"]):
        if isinstance(entry, dict) and list(entry) == ["pip"]:
            packages += reader.lines(_pip_lines(path, document, number), path.parent)
            continue
        try:
            name, replacement = _translate(entry)
        except ValueError as error:
            line = document.line_of(("dependencies", number))
            problems.add(masked(f"{path}:{line}: {error}."), _REMEDY)
            continue
        if replacement is not None:
            packages += replacement
        elif name != "pip":
            left_out.append(name)
    try:
        packages += _checked_variables(settings.get("variables") or {})
    except (ValueError, TypeError, AttributeError) as error:
        problems.add(f"{path}:{document.line_of(('variables',))}: {error}.", _REMEDY)
    notice = f"The packages of {path.name} are taken from PyPI."
    if left_out:
        notice += f" These are not Python packages, and are left out: {some(left_out, 12)}."
    return packages + Packages(notices=(notice,))


def _pip_lines(path: Path, document: Document, number: int) -> list[tuple[str, str]]:
    """Returns the place and the text of each line in the `pip:` entry at this position."""
    texts = document.value["dependencies"][number]["pip"]
    if not isinstance(texts, list):
        return []
    lines = []
    for index, text in enumerate(texts):
        line = document.line_of(("dependencies", number, "pip", index))
        lines.append((f"{path}:{line}", str(text)))
    return lines


def _checked_variables(variables: dict[str, str]) -> Packages:
    """Returns the environment's variables. Raises ValueError if an image cannot hold one."""
    pairs = []
    for name, value in variables.items():
        pairs.append((values.variable_name(name), values.variable_value(value)))
    return Packages(env=tuple(pairs))


def _translate(entry: object) -> tuple[str, Packages | None]:
    """Returns a conda package's name, and what the image gets for it, or None for nothing."""
    spec = _SPEC.fullmatch(entry.strip()) if isinstance(entry, str) else None
    if not spec:
        raise ValueError(f"{entry!r} is not a package such as numpy=1.26 or scipy>=1.10")
    name, build = spec["name"].lower(), spec["build"] or ""
    version = "".join(spec["version"].split())
    facts = bundled("conda")
    if name == "python":  # the lock fixes the patch release
        pinned = re.fullmatch(r"=*(3\.\d+)[\d.*]*", version)
        return name, Packages(python=(_pip_specifier(pinned[1] if pinned else version),))
    if name == "cpuonly":
        return name, torch_build("cpu")
    if name in facts["cuda"]:
        pinned = re.fullmatch(r"=*(\d[\d.]*)\*?", version)
        return name, Packages(cuda=series(pinned[1]) if pinned else "")
    if name in facts["apt"]:
        return name, Packages(apt=(facts["apt"][name],))
    if not _is_python_package(name, build):
        return name, None
    requirement = str(Requirement(facts["pypi"].get(name, name) + _pip_specifier(version)))
    packages = Packages(requirements=(requirement,))
    if cuda := re.search(r"cuda(1\d)\.?(\d)", build):
        packages += Packages(cuda=f"{cuda[1]}.{cuda[2]}")
    return name, packages


def _is_python_package(name: str, build: str) -> bool:
    """Returns False for a conda package that is a native library or program.

    An exported file has the build string of each package, which tells whether it is for Python.
    """
    facts = bundled("conda")
    if re.fullmatch(r"h[0-9a-f]{7}_\d+\w*|\d+", build) and name not in facts["pypi"]:
        return False
    if build.startswith("py") and not name.startswith(("mkl", "numpy-base")):
        return True
    return not any(fnmatchcase(name, pattern) for pattern in facts["not_needed"])


def _pip_specifier(version: str) -> str:
    """Translates conda's version constraint to pip's. For example, `=1.2` becomes `==1.2.*`."""
    clauses = []
    for clause in filter(None, version.split(",")):
        operator, number = re.findall(r"^([<>!~=]*)(.*?)\.?\*?$", clause)[0]
        if not number:
            continue
        if operator in ("", "=", "==", "!="):
            is_short = operator in ("", "=") and number.count(".") < 2
            if clause.endswith("*") or is_short:
                number += ".*"
            operator = operator.rjust(2, "=")
        clauses.append(operator + number)
    return str(SpecifierSet(",".join(clauses)))
