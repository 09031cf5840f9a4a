"""A check whose code changes gets a new version, or old evidence would pass for it.

After raising a version, run `python -m tests.suite.test_versions` to note the new code.
"""

import ast
import hashlib
import inspect
import json
from pathlib import Path

from tests.suite.checks import every_check, library_checks

NOTED = Path(__file__).with_name("versions.json")


def code_of(function):
    """Its statements, and those of the helpers in its module that it calls."""
    (tree,) = ast.parse(inspect.getsource(function)).body
    statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
    code = [ast.unparse(statement) for statement in statements]
    names = {n.id for each in statements for n in ast.walk(each) if isinstance(n, ast.Name)}
    for name in sorted(names):
        helper = function.__globals__.get(name)
        if inspect.isfunction(helper) and helper.__module__ == function.__module__:
            code += code_of(helper) if helper is not function else []
    return code


def fingerprint(check):
    function = getattr(check.body, "func", check.body)
    text = json.dumps([code_of(function), getattr(check.body, "keywords", {})], default=str)
    # Releases of Python differ in the quotes and brackets that they print.
    bare = text.translate(dict.fromkeys(map(ord, "\\'\"()")))
    return f"{check.spec.version} {hashlib.sha256(bare.encode()).hexdigest()[:12]}"


def today():
    return {check.name: fingerprint(check) for check in (*every_check(), *library_checks())}


def test_each_version_has_one_code():
    assert today() == json.loads(NOTED.read_text())


if __name__ == "__main__":
    noted = json.loads(NOTED.read_text())
    for name, value in today().items():
        if noted.get(name, value) != value and noted[name].split()[0] == value.split()[0]:
            print(f"{name} keeps its version. That is right only if it demands the same.")
    NOTED.write_text(json.dumps(today(), indent=0, sort_keys=True) + "\n")
