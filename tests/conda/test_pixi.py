"""What is locked for pixi's files, beside what pixi installs for them."""

import json

import pytest

from imagesmith.model.errors import InputError
from tests.conda.channel import installed_in, package, run_tool
from tests.conda.conftest import locked_conda
from tests.wheels import pure_source, write_files

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("channels")]

MANIFEST = """\
[workspace]
channels = ["{forge}"]
platforms = ["linux-64"]

[dependencies]
python = "3.11.*"
aligner = "*"

[target.linux-64.dependencies]
python = ">=3.12,<3.13"

[target.win-64.dependencies]
absent = "*"

[feature.cpu.dependencies]
pytorch = "*"

[feature.gpu]
system-requirements = {{ cuda = "12" }}
dependencies = {{ pytorch = "*", boost = {{ version = "4.6.*", build = "cuda*" }} }}

[feature.lab]
channels = ["{lab}"]
dependencies = {{ sequencer = "*" }}

[environments]
cpu = ["cpu"]
gpu = {{ features = ["gpu"] }}
lab = {{ features = ["lab"], no-default-feature = true }}
"""


@pytest.fixture
def manifest(channels):
    return MANIFEST.format(
        forge=(channels / "conda-forge").as_uri(), lab=(channels / "lab").as_uri()
    )


@pytest.mark.parametrize("name", ["default", "cpu", "gpu", "lab"])
def test_the_lock_has_what_pixi_installs(project, manifest, judges, tmp_path, name):
    project.write(f"project: .[{name}]", {"pixi.toml": manifest})
    solved = locked_conda(project)
    run_tool([judges.pixi, "install", "-e", name], tmp_path, "13", cwd=project.folder)
    assert solved == installed_in(project.folder / ".pixi/envs" / name)
    (project.folder / "imagesmith.lock").unlink()
    assert locked_conda(project) == solved  # now from pixi.lock


def test_a_pixi_lock_is_kept_exactly(project, judges, tmp_path):
    channel = tmp_path / "own"
    package(channel, "first", "1.0")
    text = f'[workspace]\nchannels = ["{channel.as_uri()}"]\nplatforms = ["linux-64"]\n'
    project.write("project: .", {"pixi.toml": text + '[dependencies]\nfirst = "*"\n'})
    run_tool([judges.pixi, "lock"], tmp_path, cwd=project.folder)
    package(channel, "first", "2.0")
    assert locked_conda(project, upgrade=True) == ["first-1.0-0"]
    write_files(project.folder, {"pixi.toml": text + '[dependencies]\nfirst = ">=2"\n'})
    with pytest.raises(InputError, match=r"pixi.lock is out of date: .* first >=2"):
        project.lock()


PYPROJECT = """
[project.optional-dependencies]
charts = ["plots"]
[tool.pixi.workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
[tool.pixi.dependencies]
python = "3.12.*"
arrays-base = "1.*"
[tool.pixi.pypi-dependencies]
app = { path = ".", editable = true }
[tool.pixi.environments]
charts = ["charts"]
"""


def test_a_pyproject_has_pypi_packages_beside_condas(project):
    project.write("project: .[charts]", pure_source("app", ["tables"], more=PYPROJECT))
    assert project.versions() == {"tables": "1.0", "plots": "1.0"}
    assert locked_conda(project) == ["arrays-base-1.0-0", "python-3.12.3-cpython"]
    # Unlike pip, pixi replaces none of conda's packages.
    project.write("project: .", pure_source("app", ["frames"], more=PYPROJECT))
    assert project.refusal().code == "unresolvable"


@pytest.mark.parametrize(
    ("matrix", "change", "words"),
    [
        ("project: .[gup]", ("", ""), "no environment 'gup'"),
        ("project: .", ('["linux-64"]', '["osx-arm64"]'), "is not for linux-64"),
        ("project: .", ('aligner = "*"', 'aligner = { path = "." }'), r"pixi.toml:7: aligner"),
        ("project: .", ('aligner = "*"', "aligner = 3"), "value of the wrong kind"),
    ],
)
def test_what_cannot_be_followed_is_named(project, manifest, matrix, change, words):
    project.write(matrix, {"pixi.toml": manifest.replace(*change)})
    with pytest.raises(InputError, match=words):
        project.plan()


@pytest.mark.slow
def test_pypi_packages_are_those_of_pixi(project, judges, tmp_path, monkeypatch):
    for name in ("CONDA_CHANNEL", "INDEX_URL", "EXTRA_INDEX_URL"):
        monkeypatch.delenv(f"IMAGESMITH_{name}")
    # pixi is given the names on PyPI, so that it asks no server for them.
    text = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
    text += 'conda-pypi-map = { conda-forge = "names.json" }\n'
    text += '[dependencies]\npython = "3.12.*"\nidna = "3.10.*"\n'
    text += '[pypi-dependencies]\nrequests = "==2.32.3"\n'
    project.write("project: .", {"pixi.toml": text, "names.json": '{"idna": "idna"}'})
    solved = locked_conda(project), project.versions()
    run_tool([judges.pixi, "install"], tmp_path, cwd=project.folder)
    listed = json.loads(run_tool([judges.pixi, "list", "--json"], tmp_path, cwd=project.folder))
    from_pypi = {p["name"].replace("_", "-"): p["version"] for p in listed if p["kind"] == "pypi"}
    assert solved == (installed_in(project.folder / ".pixi/envs/default"), from_pypi)
    (project.folder / "imagesmith.lock").unlink()
    assert (locked_conda(project), project.versions()) == solved
