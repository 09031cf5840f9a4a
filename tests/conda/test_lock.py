"""What is locked for conda's own files, beside what micromamba installs for them."""

import hashlib
import json
import re

import pytest

from imagesmith import api
from imagesmith.model.errors import InputError
from tests.conda.channel import installed_in, package, run_tool
from tests.conda.conftest import locked_conda
from tests.index import PASSWORD

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("channels")]

EXPORTED = """\
name: lab
channels: [conda-forge]
dependencies:
  - python=3.11.9=cpython
  - boost==4.6.0=cuda12
  - cuda-version=12.4=0
prefix: /home/someone/envs/lab
"""


def with_environment(project, text, name="environment.yml", matrix=""):
    return project.write(f"project: .\n{matrix}", {name: text})


@pytest.mark.parametrize(
    ("text", "gpu", "cuda"),
    [
        ("dependencies: [pytorch, aligner]", "H100@580", "13.0"),
        ("dependencies: [pytorch]", "T4@535", "12.2"),
        ("dependencies: [pytorch]", "P100@580", "12.9"),
        ("dependencies: [pytorch]", "T4@470", "11.4"),
        ("dependencies: ['boost=4.6.0=cuda*', 'python >=3.11,<3.12']", "A100@575", "12.9"),
        ("dependencies: [dynamics=8.3]", "A100@580", "13.0"),
        ("channels: [lab, conda-forge, nodefaults]\ndependencies: [sequencer]", "A100", "13.0"),
        ("channels: [conda-forge, lab]\ndependencies: [sequencer]", "A100", "13.0"),
        ("channels: [conda-forge]\ndependencies: ['lab::aligner']", "A100", "13.0"),
        ("dependencies: [aligner, {sel(win): absent}, {sel(linux): python}]", "A100", "13.0"),
        (EXPORTED, "A100", "13.0"),
    ],
)
def test_the_lock_has_what_micromamba_installs(
    project, channels, judges, tmp_path, text, gpu, cuda
):
    locked = locked_conda(with_environment(project, text), arch=gpu)
    command = [judges.micromamba, "create", "--yes", "--no-rc", "--prefix", tmp_path / "judged"]
    command += ["--channel-alias", channels.as_uri(), "--file", project.folder / "environment.yml"]
    run_tool(command if "channels" in text else [*command, "-c", "conda-forge"], tmp_path, cuda)
    assert locked == installed_in(tmp_path / "judged")
    assert not project.packages(arch=gpu)


def test_conda_names_the_framework_and_the_cuda(project):
    with_environment(project, "dependencies: [pytorch]")
    cells = project.plan(arch=["H100@580", "P100", "T4@470"]).cells
    names = ["torch2.9.1-cuda13.0-py3.12-sm90", "torch2.9.1-cuda12.9-py3.12-sm60", "py3.12-sm75"]
    assert [cell.id for cell in cells] == names
    assert [cell.driver_floor for cell in cells] == ["580.65.06", "525.60.13", None]
    assert [warning.code for warning in cells[2].warnings] == ["cpu-only-build"]


def test_the_matrix_narrows_the_environment(project):
    matrix = "python: [3.11, 3.12]\ncuda: 12.4\nframeworks: {torch: 2.9}"
    with_environment(project, "dependencies: [pytorch]", matrix=matrix)
    ids = [cell.id for cell in project.lock().cells]
    assert ids == [f"torch2.9.1-cuda12.4-py{python}-sm80" for python in ("3.11", "3.12")]
    assert not any(stack["packages"] for stack in json.loads(project.text)["stacks"].values())


def test_nvrtc_is_held_to_the_driver_where_the_release_allows(project):
    with_environment(project, "dependencies: [dynamics=8.3]")
    assert "cuda-nvrtc-12.4.1-0" in locked_conda(project, arch="T4@550")
    with_environment(project, "dependencies: [dynamics=8.4]")
    (cell,) = project.plan(arch="T4@550").cells
    assert [warning.code for warning in cell.warnings] == ["minor-version-compatibility", "unknown"]


def test_newer_releases_are_those_of_the_channels(project):
    with_environment(project, "dependencies: [dynamics=8.3, aligner=3.4, pytorch]")
    newer = {}
    for outdated in api.outdated(matrix=project.matrix, arch="A100@580").packages:
        newer[outdated.name] = [(release.version, release.fits) for release in outdated.newer]
    expected = {"dynamics": [("8.4.0", "unconfirmed")], "aligner": [("3.5", "conflict")]}
    assert newer == expected | {"torch": []}


def test_the_lock_has_hashes_and_no_address(project, channels, index):
    lab = f"{index.address()}/files/conda/lab"
    with_environment(
        project, f'channels: ["{lab}", conda-forge]\ndependencies: [sequencer, python]'
    )
    assert "sequencer-1.0-0" in locked_conda(project)
    file = channels / "lab/linux-64/sequencer-1.0-0.tar.bz2"
    assert hashlib.sha256(file.read_bytes()).hexdigest() in project.text
    assert "://" not in project.text and index.host not in project.text
    assert PASSWORD[:6] not in project.text

    index.requests.clear()
    assert project.lock(locked=True).cells and not index.requests
    with_environment(project, "dependencies: [aligner]")
    assert project.refusal(locked=True).code == "lock-outdated"


def test_a_lock_keeps_its_versions_until_it_is_upgraded(project, tmp_path):
    channel = tmp_path / "own"
    package(channel, "first", "1.0")
    package(channel, "second", "1.0")
    with_environment(project, "channels: [../own]\ndependencies: [first]")
    assert locked_conda(project) == ["first-1.0-0"]
    package(channel, "first", "2.0")
    with_environment(project, "channels: [../own]\ndependencies: [first, second]")
    assert locked_conda(project) == ["first-1.0-0", "second-1.0-0"]
    assert locked_conda(project, upgrade=True) == ["first-2.0-0", "second-1.0-0"]


@pytest.mark.parametrize(
    ("pip", "expected"),
    [
        ("tables, arrays", {"tables": "1.0"}),
        ("arrays==2.0", {"arrays": "2.0"}),
        ("frames", {"frames": "1.0", "arrays": "3.0"}),
        ("vision", {"vision": "1.0", "plots": "1.0"}),  # no index has conda's release of torch
    ],
)
def test_the_pip_part_comes_on_top(project, pip, expected):
    with_environment(project, f"dependencies: [pytorch, arrays-base=1, {{pip: [{pip}]}}]")
    assert project.versions() == expected
    assert [cell.id for cell in project.lock(locked=True).cells] == [
        "torch2.9.1-cuda13.0-py3.12-sm80"
    ]


@pytest.mark.parametrize(
    ("pip", "cell"),
    [
        ("torch", "torch2.9.1-cuda12.9-py3.12-sm80"),
        ("timm", "torch2.11.0-cuda13.0-cudnn9-py3.12-sm80"),
    ],
)
def test_pip_replaces_condas_torch_only_if_it_must(project, pip, cell):
    with_environment(project, f"dependencies: ['pytorch=*=cuda12', {{pip: [{pip}]}}]")
    assert ("torch" in project.versions()) == (pip == "timm")
    assert [locked.id for locked in project.lock(locked=True).cells] == [cell]


def test_checks_for_condas_framework_go_into_the_image(project, tmp_path):
    check = "import torch\ndef check_sum(gpu): gpu.expect(1, 1)"
    files = {"environment.yml": "dependencies: [pytorch]", "sums.py": check}
    project.write("project: .\nchecks: sums.py", files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imagesmith.builder.render.add_environment", lambda *_: None)
        (cell,) = api.render(project.matrix, arch=80, out=tmp_path / "out").cells
    assert (cell.folder / "checks/sums.py").read_text() == check


def test_a_pip_part_alone_brings_pip_and_python(project):
    with_environment(project, "dependencies: [{pip: [plots]}]")
    assert locked_conda(project) == ["pip-24.0-0", "python-3.12.3-cpython"]


def test_a_framework_in_the_pip_part_is_fitted_as_usual(project):
    with_environment(project, "dependencies: [python=3.11, {pip: [torch==2.11.0]}]")
    assert project.versions()["torch"] == "2.11.0"
    assert [cell.id for cell in project.plan().cells] == ["torch2.11.0-cuda13.0-cudnn9-py3.11-sm80"]


@pytest.mark.parametrize("flags", [["--explicit"], ["--explicit", "--md5"], ["--export"]])
def test_a_list_from_conda_is_kept(project, channels, judges, tmp_path, flags):
    prefix = ["--prefix", tmp_path / "judged"]
    specs = ["python=3.11", "boost=*=cuda12", "cuda-version=12.4"]
    create = [judges.micromamba, "create", "--yes", "--no-rc", "-c", channels / "conda-forge"]
    run_tool([*create, *prefix, *specs], tmp_path, "12.4")
    text = run_tool([judges.micromamba, "list", "--no-pip", *prefix, *flags], tmp_path)
    text = text.replace(channels.as_uri(), "https://conda.anaconda.org")
    lines = [line for line in text.splitlines() if line and "List of packages" not in line]
    if "--export" in flags:
        name, first = "requirements.txt", "# $ conda create --name <env> --file <this file>"
    else:
        name, first = "spec-file.txt", "@EXPLICIT"
    with_environment(project, "\r\n".join([first, *lines]), name)
    assert locked_conda(project) == installed_in(tmp_path / "judged")


def test_a_conda_lock_is_kept_exactly(project, channels, judges, tmp_path):
    def entry(stem, category="main", platform="linux-64"):
        file = channels / f"conda-forge/linux-64/{stem}.tar.bz2"
        name, version, _ = stem.rsplit("-", 2)
        hashes = {
            kind: hashlib.new(kind, file.read_bytes()).hexdigest() for kind in ("md5", "sha256")
        }
        fields = {"name": name, "version": version, "manager": "conda", "platform": platform}
        fields |= {"dependencies": {}, "hash": hashes, "category": category, "optional": False}
        return fields | {"url": f"https://conda.anaconda.org/conda-forge/linux-64/{file.name}"}

    entries = [entry("python-3.11.9-cpython"), entry("aligner-3.4-0", "tools")]
    entries.append(entry("python-3.12.3-cpython", platform="osx-arm64"))
    metadata = {
        "platforms": ["linux-64"],
        "channels": [{"url": "conda-forge", "used_env_vars": []}],
        "sources": ["environment.yml"],
        "content_hash": {"linux-64": "0"},
    }
    text = json.dumps({"version": 1, "metadata": metadata, "package": entries})
    files = {"conda-lock.yml": text, "environment.yml": "dependencies: [python]"}
    locked = locked_conda(project.write("project: .", files))
    create = [judges.micromamba, "create", "--dry-run", "--offline", "--no-rc"]
    create += ["--prefix", tmp_path / "judged", "--file", project.folder / "conda-lock.yml"]
    rows = re.findall(r"\+ (\S+) +(\S+) +(\S+)", run_tool(create, tmp_path))
    assert locked == ["-".join(row) for row in rows] == ["python-3.11.9-cpython"]
    with_tools = locked_conda(project.write("project: {extras: tools}"))
    assert with_tools == ["aligner-3.4-0", "python-3.11.9-cpython"]


@pytest.mark.parametrize(
    ("channels_line", "version"), [("", "3.3"), ("channels: [conda-forge]", "3.4")]
)
def test_a_condarc_gives_the_channels_of_a_file_that_names_none(project, channels_line, version):
    files = {"environment.yml": f"{channels_line}\ndependencies: [aligner]"}
    project.write("project: .", files | {".condarc": "channels: [lab]"})
    assert locked_conda(project) == [f"aligner-{version}-0"]


def test_a_listed_hash_must_match(project):
    line = "https://conda.anaconda.org/conda-forge/linux-64/aligner-3.4-0.tar.bz2#" + "0" * 32
    with_environment(project, f"@EXPLICIT\n{line}\n", "conda-linux-64.lock")
    assert project.refusal().code == "hash-mismatch"


@pytest.mark.parametrize(
    ("text", "gpu", "code", "words"),
    [
        ("dependencies:\n- python\n- rapids", "A100", "unresolvable", "environment.yml:3: "),
        ("dependencies: [aligner=2]", "A100", "unresolvable", "They have aligner 3.5, 3.4."),
        ("dependencies:\n- aligner=2\n- rapids", "A100", "unresolvable", "have no rapids."),
        ("dependencies: [aligner=3.5]", "A100", "unresolvable", "__glibc >=2.99"),
        ("dependencies: ['boost=*=cuda13']", "A100@535", "unresolvable", "driver for CUDA 12.2"),
        ("dependencies: [cuda-version=11.8]", "B200", "toolkit-too-old", "CUDA 11.8 predates"),
        ("channels: [gone, lab]\ndependencies: [aligner]", "A100", "index-unreachable", "gone"),
    ],
)
def test_what_cannot_be_installed_is_refused(project, text, gpu, code, words):
    refusal = with_environment(project, text).refusal(arch=gpu)
    assert refusal.code == code and words in refusal.message
    assert PASSWORD[:6] not in refusal.message


def test_each_bad_line_is_named(project):
    text = "channels: ['s3://a']\ndependencies:\n- a >>> 1\n- {b: c}\n- pip:\n  - d e"
    with pytest.raises(InputError, match=r"(?s)yml:3: .*yml:4: .*yml:6: .*yml:1: "):
        with_environment(project, text).plan()


def test_a_pylock_is_not_exported_without_the_conda_packages(project, tmp_path):
    with_environment(project, "dependencies: [aligner]")
    locked = api.lock(project.matrix, arch=80, pylock=tmp_path / "pylock.toml")
    assert locked.errors and not (tmp_path / "pylock.toml").exists()
