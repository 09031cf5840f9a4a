"""A project gets the packages that uv or pip would install for it. Those tools are the judges."""

import re
import shlex

import pytest

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.config.packages import LockedAddress, Packages
from imagesmith.resolve.fetch import file_sha256
from imagesmith.resolve.libraries import library_cudas
from imagesmith.resolve.uv import Target, resolve
from tests import wheels
from tests.resolve.judges import installed_by, locked, restore_uv_lock
from tests.wheels import pure_source, write_files

pytestmark = pytest.mark.tools

HEAD = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\n"
SETUP = "from setuptools import setup\nsetup(name='app', version='1', install_requires=['right'])"


def installed_folders(project):
    (cell,) = api.render(project.matrix, arch=80, out=project.folder.parent / "out").cells
    return re.findall(r"build-package /opt/src/(\S+)", (cell.folder / "Dockerfile").read_text())


@pytest.mark.parametrize("file", ["uv.toml", "pyproject.toml"])
@pytest.mark.parametrize("place", ["relative", "absolute", "http"])
def test_a_flat_index_owns_its_packages(project, uv, index, file, place):
    folder = index.files if place == "http" else project.folder / "flat"
    wheel = wheels.wheel(folder, "ourcorp", "1.0")
    (index.files / "flat.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    url = {"relative": "flat", "absolute": folder, "http": f"{index.address()}/files/flat.html"}
    table = "index" if file == "uv.toml" else "tool.uv.index"
    files = {"pyproject.toml": HEAD + "dependencies = ['ourcorp', 'left']\n", "uv.toml": ""}
    files[file] += f"[[{table}]]\nname = 'c'\nurl = '{url[place]}'\nformat = 'flat'\n"
    project.write("project: .", {name: text for name, text in files.items() if text})
    assert locked(project) == installed_by(uv, project) == {"ourcorp": "1.0", "left": "2.0"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "dependencies = ['left']\n[dependency-groups]\na = ['right']\ndev = ['spare']\n"
            "[tool.uv]\ndefault-groups = 'all'",
            {"left": "2.0", "right": "1.0"},
        ),
        (
            "dependencies = ['strict']\n[tool.uv]\nexclude-dependencies = ['spare']\n"
            "override-dependencies = [{package = {name = 'strict'}, dependencies = ['left>=2']}]",
            {"left": "2.0", "strict": "1.0"},
        ),
    ],
)
def test_uvs_settings(project, uv, text, expected):
    project.write("project: .", {"pyproject.toml": HEAD + text})
    assert locked(project) == installed_by(uv, project) == expected
    restore_uv_lock(project)
    assert locked(project, upgrade=True) == expected


def test_a_workspace_whose_root_is_no_project(project, uv):
    files = {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/c']"}
    extra = "[project.optional-dependencies]\ngpu = ['ourcorp']\n"
    for name, need, more in (("a", "left", ""), ("b", "right", extra), ("c", "spare", "")):
        for path, text in pure_source(name, [need], more=more).items():
            files[f"libs/{name}/{path}"] = text
    project.write("project: .", files)
    expected = installed_by(uv, project)
    assert locked(project) == expected == {"left": "2.0", "right": "1.0"}
    assert locked(project.write("project: .[gpu]")) == expected | {"ourcorp": "9.0"}
    restore_uv_lock(project)
    assert locked(project, upgrade=True) == expected | {"ourcorp": "9.0"}
    assert installed_folders(project) == ["a", "b"]


@pytest.mark.parametrize("folder", [".", "member"])
def test_a_wheel_with_no_hash_in_a_uv_lock(project, uv, index, folder):
    public = index.folders["simple"]
    wheels.wheel(public, "both", "1.0", tag="py3-none-win_amd64")
    wheels.wheel(public, "both", "1.0", tag=wheels.LINUX)
    files = {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['member']"}
    files["member/pyproject.toml"] = HEAD + "dependencies = ['both']"
    project.write(f"project: {folder}", files)
    expected = installed_by(uv, project)
    text = (project.folder.parent / "uv.lock").read_text()
    text, count = re.subn(r'(win_amd64.whl"), hash = "[^"]*"', r"\1", text)
    write_files(project.folder, {"uv.lock": text})
    assert count == 1 and locked(project) == expected == {"both": "1.0"}
    write_files(project.folder, {"uv.lock": re.sub(r"sha256:\w{8}", "sha256:12345678", text)})
    assert project.refusal(upgrade=True).code == "hash-mismatch"


def test_a_locked_release_that_the_index_no_longer_lists(project, uv, index, tmp_path):
    wheel = wheels.wheel(index.folders["simple"], "gone", "1.0")
    project.write("project: .", {"pyproject.toml": HEAD + "dependencies = ['gone', 'left']"})
    expected = installed_by(uv, project)
    wheel.rename(index.files / wheel.name)
    text = (project.folder.parent / "uv.lock").read_text()
    write_files(project.folder, {"uv.lock": text.replace("/simple/gone-", "/files/gone-")})
    assert locked(project) == expected == {"gone": "1.0", "left": "2.0"}
    (cell,) = api.render(project.matrix, arch=80, locked=True, out=tmp_path / "out").cells
    assert wheel.name in [path.name for path in cell.folder.glob("wheels/*/*")]


@pytest.mark.parametrize("kind", ["path", "index"])
def test_the_marker_of_a_source_goes_by_the_images_python(project, uv, index, kind):
    wheel = wheels.wheel(index.folders["private"], "ourcorp", "1.0")
    source = f"path = '{wheel}'" if kind == "path" else "index = 'c'"
    text = f"""{HEAD}dependencies = ['ourcorp']
        [tool.uv.sources]
        ourcorp = {{{source}, marker = "python_version < '3.12'"}}
        [[tool.uv.index]]
        name = 'c'
        url = '{index.address()}/private'
        explicit = true
    """
    for python, version in (("3.11", "1.0"), ("3.12", "9.0")):
        project.write(f"project: .\npython: '{python}'", {"pyproject.toml": text})
        (project.folder / "imagesmith.lock").unlink(missing_ok=True)
        by_uv = uv("pip", "compile", "pyproject.toml", f"--python-version={python}", "--no-header")
        assert locked(project) == {"ourcorp": version}
        assert re.search(r"\d\.0", by_uv.splitlines()[0].rpartition("/")[2])[0] == version
    project.write("project: .\npython: ['3.11', '3.12']")
    if kind == "index":
        with pytest.raises(api.InputError, match="toml:7: ourcorp has different sources"):
            project.lock()
    else:
        assert len(project.lock().cells) == 2


@pytest.mark.parametrize(
    "files",
    [
        pure_source("app"),
        {"setup.py": SETUP},
    ],
    ids=["no dependencies", "setup.py"],
)
def test_a_package_beside_a_requirements_file(project, uv, files):
    project.write("project: .", files | {"requirements.txt": "left<2"})
    by_uv = uv("pip", "compile", "requirements.txt", "--no-header", "--no-annotate")
    expected = dict(line.split("==") for line in by_uv.split())
    if "setup.py" in files:
        expected["right"] = "1.0"
    assert locked(project) == expected
    assert installed_folders(project) == ["app"]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "tuned --config-settings='cuda=a b' -C level=1 --no-binary tuned"},
        {
            "pyproject.toml": f"{HEAD}dependencies = ['tuned']\n[tool.uv]\n"
            "config-settings-package = {Tuned = {cuda = 'a b', level = ['1']}, left = {x = 'y'}}"
        },
    ],
    ids=["pip", "uv"],
)
def test_config_settings_reach_the_build_backend(project, uv, index, tmp_path, files):
    hook = "Path('tuned.py').write_text(repr(sorted(config_settings.items())))"
    source = pure_source("tuned") | {"hook": hook}
    archive = wheels.archive(index.folders["simple"], "tuned-1.0", source)
    project.write("project: .", files)
    (cell,) = api.render(project.matrix, arch=80, out=tmp_path / "out").cells
    (flags,) = re.findall(
        r"build-package \S*tuned\S*(.*)", (cell.folder / "Dockerfile").read_text()
    )
    uv(
        "pip",
        "install",
        "--no-config",
        f"--target={tmp_path / 'site'}",
        str(archive),
        *shlex.split(flags),
    )
    assert (tmp_path / "site/tuned.py").read_text() == "[('cuda', 'a b'), ('level', '1')]"


def test_a_lock_from_before_a_file_was_read_is_built_as_it_is(project, uv):
    before = locked(project.write("project: .", {"requirements.txt": "left"}))
    write_files(project.folder, {"setup.py": SETUP})
    assert locked(project, locked=True) == before == {"left": "2.0"}
    assert locked(project) == locked(project, locked=True) == before | {"right": "1.0"}
    write_files(project.folder, {"requirements.txt": "left<2"})
    assert project.refusal(locked=True).code == "lock-outdated"


def test_a_delisted_gpu_wheel_is_still_known_as_pypis(index, own_record):
    wheel = wheels.wheel(index.files, "onnxruntime-gpu", "1.20.1")
    address = f"https://{index.host}/files/{wheel.name}"
    files = Packages(
        hashes=((wheel.name, file_sha256(wheel)),),
        locked_addresses=(LockedAddress("onnxruntime-gpu", "1.20.1", wheel.name, address),),
    )
    target = Target("3.12", "2.36", dependencies=False, files=files)
    (package,) = resolve(["onnxruntime-gpu==1.20.1"], target, Network.from_host())
    assert library_cudas({package.name: package}) == [12]
