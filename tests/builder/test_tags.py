"""The team's own tags in `build`, and the labels that say where the code comes from."""

import json
import os
import re

import pytest

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.builder.settings import driver_floor_labels
from imagesmith.config.matrix import Matrix
from imagesmith.model.labels import REVISION_LABEL, SOURCE_LABEL, VERSION_LABEL
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.resolver import make_plan
from imagesmith.resolve.system.base_lock import BaseLock
from tests.builder.test_build import build
from tests.checkouts import commit, git
from tests.cli_runner import codes, imagesmith
from tests.engines import PYTHON_BASE, run_in
from tests.registries import BASIC
from tests.wheels import pure_source, write_files

TAGS = 'tags: ["{version}-{arch}", "git-{git_sha}-{arch}"]\n'
RENDERED = "project: .\ntags: latest"
ON_BASE = f"name: app\narch: 80\nbase: {PYTHON_BASE}\nproject: .\n"
# Its backend takes the version as setuptools-scm does where there is no .git, and records it.
FROM_GIT = {
    "pyproject.toml": '[project]\nname = "my-app"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'
    '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "my_app/__init__.py": "from ._version import VERSION",
    "backend.py": """
import os, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    version = os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"]
    info, name = f"my_app-{version}.dist-info", f"my_app-{version}-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("my_app/_version.py", f"VERSION = {version!r}")
        wheel.write("my_app/__init__.py")
        wheel.write("weights", "my_app/weights")
        head = f"Metadata-Version: 2.1\\nName: my-app\\nVersion: {version}"
        wheel.writestr(f"{info}/METADATA", head)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return name
""",
}


@pytest.fixture
def repository(registry, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("login")
    (folder / "config.json").write_text(json.dumps({"auths": {registry.host: {"auth": BASIC}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    name = f"{registry.host}/team/{os.urandom(4).hex()}"
    return Registry(Reference.parse(name), Network.from_host())


@pytest.fixture
def labels_of(project, tmp_path, monkeypatch):
    """Renders the project, and returns the labels in its Dockerfile."""
    monkeypatch.setattr(BaseLock, "pin", lambda self, name, platform: None)
    monkeypatch.setattr(BaseLock, "pinned_name", lambda self, name, platform: name)

    def labels(matrix=project.matrix, **flags):
        (cell,) = api.render(matrix, out=tmp_path / "out", **({"arch": 80} | flags)).cells[-1:]
        text = (cell.folder / "Dockerfile").read_text().partition("LABEL")[2]
        pairs = re.findall(r'([\w.-]+)=("[^"]*"|\S*)', text)
        return {name: value.strip('"') for name, value in pairs}

    return labels


def test_the_labels_follow_the_checkout(project, labels_of):
    folder = project.write(RENDERED, pure_source("app", version="1.4.0")).folder
    outside_git = labels_of()
    assert (outside_git[VERSION_LABEL], outside_git[REVISION_LABEL]) == ("1.4.0", "")

    (folder / "imagesmith.lock").unlink()
    head = commit(folder, {".dockerignore": "*.xml"})
    git(folder, "remote", "add", "origin", "https://ci:s3cret@example.com/team/app.git")
    labels = labels_of()
    assert (labels[REVISION_LABEL], labels[SOURCE_LABEL]) == (head, "https://example.com/team/app")
    write_files(folder, {"results.xml": ""})  # like the new lock, it stays out of the image
    assert labels_of()[REVISION_LABEL] == head
    write_files(folder, {"new.py": ""})
    assert labels_of()[REVISION_LABEL] == f"{head}-dirty"
    head = commit(folder)
    write_files(folder, {"new.py": "changed"})
    assert labels_of()[REVISION_LABEL] == f"{head}-dirty"


def test_a_shallow_clone_has_a_version_only_at_a_tag(project, labels_of, tmp_path):
    commit(project.write(RENDERED, FROM_GIT).folder, tag="v2.0.0")
    head = commit(project.folder)
    for branch, version in (("v2.0.0", "2.0.0"), ("main", "")):
        clone = tmp_path / branch
        git(
            tmp_path,
            "clone",
            "-q",
            "--depth=1",
            f"--branch={branch}",
            project.folder.as_uri(),
            clone,
        )
        labels = labels_of(clone / "imagesmith.yaml")
        assert (labels[VERSION_LABEL], labels[SOURCE_LABEL]) == (version, "")
    assert labels_of()[VERSION_LABEL] == f"2.0.1.dev1+g{head[:9]}"


def test_an_image_with_no_code_does_not_change_with_a_commit(project, labels_of):
    commit(project.write("frameworks: {torch: 2.11.0}\ntags: latest").folder)
    before = labels_of()
    commit(project.folder)
    assert labels_of() == before and REVISION_LABEL not in before


@pytest.mark.parametrize(
    "flags",
    [
        ["--tag", "{verison}"],
        ["--tag", "1.0+cu128"],
        ["--tag", "App:1.0"],
        ["--tag", "x" * 129],
        ["--push", "127.0.0.1:1/app:{sha}"],
        ["--push", "me:s3cret@127.0.0.1:1/app:v1"],
    ],
)
def test_a_bad_tag_is_refused_at_once(own_record, flags):
    ran = imagesmith("build", "--arch", 80, "--json", *flags)
    assert ran.code == 2 and "s3cret" not in ran.out + ran.err


@pytest.mark.parametrize("text", ["{version}", "{version}-{arch}", "[git-{git_sha}]"])
def test_a_tag_that_lacks_its_quotes(matrix, text):
    with pytest.raises(api.InputError, match=r"vision.yaml:2: .* in quotes"):
        api.plan(matrix(f"frameworks: torch\ntags: {text}\n"), arch=80)


@pytest.mark.engine
def test_local_tags_and_refusals_before_the_build(docker, index, tmp_path):
    files = pure_source("app", version="1.0+cu130") | {"imagesmith.yaml": ON_BASE + TAGS}
    path = write_files(tmp_path / "app", files) / "imagesmith.yaml"
    images = docker.image_ids()
    for flags, code in (
        (["--tag", "v1", "--arch", "80,90"], "shared-tag"),
        (["--tag", "{git_sha}"], "bad-tag"),
        (["--tag", "v1-sm90"], "bad-tag"),
        (["--tag", "v1-sm80-certified"], "bad-tag"),
    ):
        ran = build(docker, path, *flags)
        assert (ran.code, ran.json["error"]["code"], docker.image_ids()) == (2, code, images)

    ran = build(docker, path, "--no-certify")  # git does not know the folder
    assert ran.result["tags"] == ["app:1.0-cu130-80"] and "{git_sha}" in ran.err
    path.write_text(ON_BASE)
    assert (
        docker.image(build(docker, path, "--no-certify").result["image"]).labels[VERSION_LABEL]
        == "1.0+cu130"
    )
    result = build(docker, path, "--no-certify", "-t", "team/app", "-t", "py{python}").result
    assert result["tags"] == ["team/app:latest", "app:py3.11"]
    assert {docker.image(name).id for name in result["tags"]} == {result["image_id"]}


@pytest.mark.engine
@pytest.mark.parametrize("builder", ["layers", pytest.param("dockerfile", marks=pytest.mark.slow)])
def test_each_release_keeps_its_name(docker, index, repository, tmp_path, builder):
    folder, name = tmp_path / "app", repository.reference.name
    matrix = ON_BASE + TAGS + "run: head -c 300000 /dev/urandom >/download\n"
    files = FROM_GIT | {"imagesmith.yaml": matrix, "weights": os.urandom(300_000).hex()}
    first_commit = commit(folder, files, "v1.0.0")

    def push(destination=name, *flags):
        path = folder / "imagesmith.yaml"
        return build(docker, path, "--builder", builder, "--push", destination, *flags)

    def layers_of(tag):
        return {
            layer["digest"]: layer["size"] for layer in repository.manifest(tag).document["layers"]
        }

    def versions_in(result):
        code = "import my_app, importlib.metadata as m; print(my_app.VERSION, *"
        code += "[each.version for each in m.distributions(name='my-app')])"
        return set(run_in(docker, result["image_id"], "python", "-c", code).split())

    first = push().result
    assert first["tags"] == [f"{name}:1.0.0-80", f"{name}:git-{first_commit[:7]}-80"]
    assert versions_in(first) == {"1.0.0"}
    assert push().result["pushed"] == first["pushed"]

    head = commit(folder)  # the same files, but for the lock
    second = push().result
    assert second["tags"][0] == f"{name}:1.0.1.dev1-g{head[:9]}-80"
    assert versions_in(second) == {f"1.0.1.dev1+g{head[:9]}"}
    old, new = layers_of("1.0.0-80"), layers_of(f"git-{head[:7]}-80")
    assert 0 < sum(size for digest, size in new.items() if digest not in old) < 10_000

    early = push(f"{name}:1.0.0-80")
    assert (early.code, early.json["error"]["code"]) == (1, "tag-taken")
    write_files(folder, {"notes": "one"})
    assert push(f"{name}:v3.0.0", "--tag", "edge").code == 0
    write_files(folder, {"notes": "two"})  # the commit no longer tells the two images apart
    held = repository.manifest("edge").digest
    late = push(f"{name}:v3.0.0", "--tag", "edge")
    assert (late.code, codes(late.result)[0], late.result["tags"]) == (3, "tag-taken", [])
    assert repository.manifest("edge").digest == repository.manifest("v3.0.0").digest == held
    assert repository.manifest("1.0.0-80").digest in first["pushed"]


def test_an_image_for_several_gpus_has_the_floor_of_each():
    keys = {"frameworks": "torch==2.11.0", "combine": "arch", "arch": "T4@535,B200"}
    cells = make_plan(Matrix.model_validate(keys), BaseImage("base")).cells
    floors = {
        "imagesmith.driver-floor": "525.60.13",
        "imagesmith.driver-floors": "75=525.60.13 100=570.26",
    }
    assert list(map(driver_floor_labels, cells)) == [floors, floors]
