"""A project gets the packages that Poetry, Pipenv or PDM would install for it.

The slow tests ask those tools. The quick tests use the locks that they wrote, in `tool_locks`.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from imagesmith import api
from tests import wheels
from tests.index import PASSWORD
from tests.wheels import write_files

pytestmark = pytest.mark.tools

STORED = Path(__file__).with_name("tool_locks")
POETRY = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.10"
ours = {version = "*", source = "c"}
server = {version = "^1.0", extras = ["tls"]}
split = [{version = "1.0", python = "<3.11"}, {version = "~2.0", python = ">=3.11"}]
only-windows = {version = "*", platform = "win32"}
kernels = {version = "*", optional = true}
[tool.poetry.extras]
gpu = ["kernels"]
[tool.poetry.group.dev.dependencies]
linter = "*"
[tool.poetry.group.metrics.dependencies]
meter = "*"
[tool.poetry.group.docs]
optional = true
dependencies = {writer = "*"}
[[tool.poetry.source]]
name = "c"
url = "https://HOST/private"
priority = "explicit"
[[tool.poetry.source]]
name = "main"
url = "https://HOST/simple"
"""
PIPFILE = """
[[source]]
name = "main"
url = "${ADDRESS}/simple"
verify_ssl = true
[[source]]
name = "c"
url = "${ADDRESS}/private"
verify_ssl = true
[packages]
Ours = {version = "*", index = "c"}
server = {version = "<2", extras = ["tls"]}
split = "==2.0"
meter = "*"
only-windows = {version = "*", sys_platform = "== 'win32'"}
[dev-packages]
linter = "*"
[docs]
writer = "*"
"""
USUAL = {"ours": "1.0", "server": "1.0", "cipher": "1.0", "split": "2.0", "meter": "1.0"}


@pytest.fixture
def served(index, monkeypatch):
    """Fills the indexes, and gives the tools their logins. `ours` has a public namesake."""
    public = index.folders["simple"]
    for name in ("cipher", "only-windows", "kernels", "linter", "meter", "writer", "split"):
        wheels.wheel(public, name, "1.0")
    wheels.wheel(public, "split", "2.0")
    wheels.wheel(public, "server", "2.0")
    needs = ["cipher; extra == 'tls'", "writer; extra == 'docs'"]
    needs[-1] += "\nProvides-Extra: tls\nProvides-Extra: docs"
    wheels.wheel(public, "server", "1.0", requires=needs)
    wheels.wheel(public, "ours", "9.0")
    wheels.wheel(index.folders["private"], "ours", "1.0")
    for name in ("C", "MAIN"):
        monkeypatch.setenv(f"POETRY_HTTP_BASIC_{name}_USERNAME", "builder")
        monkeypatch.setenv(f"POETRY_HTTP_BASIC_{name}_PASSWORD", PASSWORD)
    monkeypatch.setenv("ADDRESS", index.address())
    yield index
    (public / "cipher-2.0-py3-none-any.whl").unlink(missing_ok=True)


def locked(project, **flags):
    (project.folder / "imagesmith.lock").unlink(missing_ok=True)
    versions = project.versions(**flags)
    del versions["pip"]
    return versions


def stored_poetry_files(index, name, pyproject=POETRY):
    """Returns a stored lock for this index. Its hash covers the address, and so is made again."""

    pyproject = pyproject.replace("HOST", index.host)
    poetry = tomllib.loads(pyproject)["tool"]["poetry"]
    keys = ("dependencies", "dev-dependencies", "extras", "group", "source")
    content = json.dumps({key: poetry.get(key) for key in keys}, sort_keys=True)
    line = f'content-hash = "{hashlib.sha256(content.encode()).hexdigest()}"'
    lock = re.sub("content-hash = .*", line, (STORED / name).read_text())
    return {"pyproject.toml": pyproject, "poetry.lock": lock.replace("HOST", index.host)}


@pytest.mark.parametrize("name", ["poetry-2.lock", "poetry-1.lock"])
def test_a_poetry_lock_is_kept_exactly(project, served, name):
    wheels.wheel(served.folders["simple"], "cipher", "2.0")
    files = stored_poetry_files(served, name)
    assert locked(project.write("project: .", files)) == USUAL
    project.write("project: {extras: gpu, groups: docs}\npython: '3.10'")
    assert locked(project) == USUAL | {"kernels": "1.0", "writer": "1.0", "split": "1.0"}
    assert "s3cret" not in project.text
    lock = files["poetry.lock"].replace('"sha256:', '"sha256:0')
    assert project.write("project: .", {"poetry.lock": lock}).refusal().code == "hash-mismatch"
    write_files(project.folder, {"pyproject.toml": files["pyproject.toml"].replace("^1.0", "^1")})
    with pytest.raises(api.InputError, match=r"poetry\.lock is out of date"):
        project.lock()


def test_a_source_that_the_lock_does_not_use_is_not_asked_for_pip(project, served):
    pyproject = (
        POETRY + "[[tool.poetry.source]]\nname = 'gone'\nurl = 'http://127.0.0.1:1/simple'\n"
    )
    files = stored_poetry_files(served, "poetry-1.lock", pyproject)
    files["poetry.lock"] = re.sub(
        r"\[package.source\]\n.*\n.*/simple.*\n.*\n", "", files["poetry.lock"]
    )
    assert locked(project.write("project: .", files)) == USUAL


def test_a_pipfile_lock_is_kept_exactly(project, served):
    wheels.wheel(served.folders["simple"], "cipher", "2.0")
    lock = (STORED / "pipenv.lock").read_text()
    project.write("project: .", {"Pipfile": PIPFILE, "Pipfile.lock": lock})
    assert locked(project) == USUAL
    project.write("project: {groups: [dev, docs]}")
    assert locked(project) == USUAL | {"linter": "1.0", "writer": "1.0"}
    project.write("project: .", {"Pipfile.lock": lock.replace('"sha256:', '"sha256:0')})
    assert project.refusal().code == "hash-mismatch"
    write_files(project.folder, {"Pipfile": PIPFILE.replace("<2", "<3")})
    with pytest.raises(api.InputError, match=r"Pipfile\.lock is out of date"):
        project.lock()


@pytest.mark.parametrize(("name", "text"), [("pyproject.toml", POETRY), ("Pipfile", PIPFILE)])
def test_a_project_with_no_lock(project, served, name, text):
    assert locked(project.write("project: .", {name: text.replace("HOST", served.host)})) == USUAL


STANDARD = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['ours', 'meter']\n"
POETRY_SOURCE = "[[tool.poetry.source]]\nname = 'c'\nurl = 'https://HOST/private'\n"
PYPI_SOURCE = "[[tool.poetry.source]]\nname = 'PyPI'\n"
PDM_SOURCE = "[[tool.pdm.source]]\nname = 'c'\nurl = '${ADDRESS}/private'\n"


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (POETRY_SOURCE + PYPI_SOURCE + "priority = 'supplemental'", "1.0"),
        (POETRY_SOURCE + PYPI_SOURCE, "1.0"),
        (POETRY_SOURCE + "priority = 'supplemental'", "9.0"),
        (POETRY_SOURCE + "priority = 'explicit'", "9.0"),
        (
            POETRY_SOURCE + "priority = 'explicit'\n[tool.poetry.dependencies]\nours.source = 'c'",
            "1.0",
        ),
        (POETRY_SOURCE + PYPI_SOURCE + "[tool.poetry.dependencies]\nours.source = 'pypi'", "9.0"),
        (PDM_SOURCE, "1.0"),
        (PDM_SOURCE + "include_packages = ['our*']", "1.0"),
        (PDM_SOURCE + "include_packages = ['ours']\nexclude_packages = ['*']", "1.0"),
        (PDM_SOURCE + "exclude_packages = ['*']", "9.0"),
    ],
)
def test_a_source_by_its_priority(project, served, text, version):
    project.write("project: .", {"pyproject.toml": STANDARD + text.replace("HOST", served.host)})
    assert locked(project) == {"ours": version, "meter": "1.0"}


def test_a_primary_source_replaces_pypi(project, served):
    text = STANDARD + POETRY_SOURCE.replace("HOST", served.host)
    finding = project.write("project: .", {"pyproject.toml": text}).refusal()
    assert finding.code == "unresolvable" and "meter" in finding.message


@pytest.mark.parametrize("tool", ["pipenv", "poetry"])
def test_a_git_pin_is_kept(project, served, tool):
    address, commit = served.commit(f"pinned-{tool}", wheels.pure_source("pinned"))
    served.commit(f"pinned-{tool}", wheels.pure_source("pinned", version="2.0"))
    files = {"Pipfile.lock": json.dumps({"default": {"pinned": {"git": address, "ref": commit}}})}
    if tool == "poetry":
        files = stored_poetry_files(served, "poetry-2.lock")
        files["poetry.lock"] += f"""
            [[package]]
            name = "pinned"
            version = "1.0"
            groups = ["main"]
            files = []
            [package.source]
            type = "git"
            url = "{address.removeprefix("git+")}"
            reference = "main"
            resolved_reference = "{commit}"
        """
    package = project.write("project: .", files).packages()["pinned"]
    assert (package["version"], package["commit"]) == ("1.0", commit)


@pytest.fixture(scope="session")
def tool_folders(tmp_path_factory):
    """Installs the tools from the host's index, before any test replaces that."""
    folders = {}
    for tool in ("poetry>=2", "poetry<2", "pipenv"):
        folder = folders[tool] = tmp_path_factory.mktemp("tool")
        uv = [find_uv_bin(), "-q", "--system-certs"]
        subprocess.run([*uv, "venv", f"--python={sys.executable}", folder], check=True)
        subprocess.run([*uv, "pip", "install", f"--python={folder}", tool], check=True)
    return folders


def install_with(tool_folders, tool, project, served, tmp_path):
    """Has the tool install the project, and returns the environment."""
    command = "pipenv install" if tool == "pipenv" else "poetry install --without=dev"
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    env = {name: os.environ[name] for name in os.environ if name.startswith(("POETRY_", "ADDRESS"))}
    env |= {"HOME": str(tmp_path), "VIRTUAL_ENV": str(venv), "POETRY_KEYRING_ENABLED": "false"}
    env |= {
        "PATH": f"{venv}/bin:{tool_folders[tool]}/bin:{os.defpath}",
        "PIP_CONFIG_FILE": os.devnull,
    }
    env |= dict.fromkeys(["REQUESTS_CA_BUNDLE", "PIP_CERT", "SSL_CERT_FILE"], str(served.ca))
    subprocess.run(command.split(), cwd=project.folder, env=env, check=True)
    return venv


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "stored"),
    [
        ("poetry>=2", "poetry-2.lock"),
        ("poetry<2", "poetry-1.lock"),
        ("pipenv", "pipenv.lock"),
    ],
)
def test_the_tool_itself_agrees(tool_folders, project, served, tmp_path, tool, stored):
    name, text = ("Pipfile", PIPFILE) if tool == "pipenv" else ("pyproject.toml", POETRY)
    python = f"3.{sys.version_info.minor}"
    project.write(f"project: .\npython: '{python}'", {name: text.replace("HOST", served.host)})
    without_lock = locked(project)
    venv = install_with(tool_folders, tool, project, served, tmp_path)
    frozen = subprocess.check_output([venv / "bin/pip", "freeze"], text=True)
    wheels.wheel(served.folders["simple"], "cipher", "2.0")
    assert locked(project) == without_lock == dict(line.split("==") for line in frozen.split())
    lock = project.folder / ("Pipfile.lock" if tool == "pipenv" else "poetry.lock")
    if not (STORED / stored).exists():  # delete a stored lock to have it written again
        (STORED / stored).write_text(lock.read_text().replace(served.host, "HOST"))
