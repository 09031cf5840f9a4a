"""No command takes the image of another project, whatever the two are named."""

import pytest

from imagesmith.certify.air_gap import _remove_exports_of_other_images
from imagesmith.config.matrix_file import load_matrix
from imagesmith.model.project import Project
from imagesmith.oci.image import Image
from imagesmith.store.projects import images_of, record_build, record_successor
from tests import wheels
from tests.certify.records import store_record
from tests.cli_runner import codes, imagesmith
from tests.config.test_context_files import PEM
from tests.engines import PYTHON_BASE
from tests.wheels import write_files

MATRIX = "dockerfile: Dockerfile\narch: 90\n"


def make_project(folder, matrix=MATRIX):
    files = {"Dockerfile": "FROM scratch\nCOPY code.txt /\n", "code.txt": str(folder)}
    return write_files(folder, files | ({"imagesmith.yaml": matrix} if matrix else {}))


def build_and_certify(world, folder, *flags):
    result = world.run("build", "--no-certify", *flags, cwd=folder).result
    image = world.engine.image(result["image_id"])
    names = {"reference": result["image"], "cell": "its own", "matrix": image.origin.matrix}
    store_record("torch", world.engine.config_digest(image), id=image.id, **names)
    return world.engine.config_digest(image)


def publish(world, folder, *flags):
    return world.run("publish", "--to", world.repository, *flags, cwd=folder)


def test_the_usual_file_is_named_after_its_folder(tmp_path):
    files = {"My App/imagesmith.yaml": "frameworks: torch", "My App/gpu.yaml": "frameworks: torch"}
    write_files(tmp_path, files)
    assert [load_matrix(tmp_path / name).name for name in files] == ["my-app", "gpu"]


@pytest.mark.engine
def test_two_folders_with_one_name(world, tmp_path):
    public, private = make_project(tmp_path / "public/app"), make_project(tmp_path / "private/app")
    public_digest = build_and_certify(world, public)
    private_digest = build_and_certify(world, private)  # it takes the tag that both are built under

    assert publish(world, public).code == 0
    assert set(world.certified_tags().values()) == {public_digest}
    for folder, digest in ((public, public_digest), (private, private_digest)):
        matrix = ("--matrix", folder / "imagesmith.yaml")
        listed = world.run("list", *matrix).json["images"]
        picked = world.run("pick", "--gpu=H100", *matrix).json["certificates"]
        assert [row["config_digest"] for row in (*listed, *picked)] == [digest, digest]

    ambiguous = publish(world, tmp_path, "--matrix=app")
    assert ambiguous.code == 2 and str(public) in ambiguous.err and str(private) in ambiguous.err
    never_built = publish(world, make_project(tmp_path / "third/app"))
    assert never_built.code == 2
    assert set(world.certified_tags().values()) == {public_digest}


@pytest.mark.engine
def test_a_folder_with_no_matrix_does_not_get_the_bundled_image(world, tmp_path):
    world.image("torch")
    folder = make_project(tmp_path / "service", matrix=None)
    digest = build_and_certify(world, folder, "--dockerfile=Dockerfile", "--arch=90")
    assert publish(world, folder).code == 0
    assert set(world.certified_tags().values()) == {digest}
    exported = world.run("export", "--arch=90", "--out", tmp_path / "out", cwd=folder)
    assert exported.code == 2 and "has built service" in exported.err


def test_a_folder_that_built_several_matrices_must_say_which(own_record, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record_build(Project("default"), "imagesmith:default-sm90", "sha256:1")
    implied = Project("mine", str(tmp_path / "imagesmith.yaml"), is_implied=True)
    record_build(implied, "imagesmith:mine-sm90", "sha256:2")
    assert imagesmith("keygen").code == 0
    ran = imagesmith("publish", "--to", "127.0.0.1:1/cuda")
    assert ran.code == 2 and "built in it: default, mine" in ran.err


def test_a_warmed_image_stays_the_projects(own_record):
    project, namesake = Project("app", "/a/imagesmith.yaml"), Project("app", "/b/imagesmith.yaml")
    record_build(project, "tag", "cold")
    record_build(namesake, "tag", "other")
    record_successor("cold", "warm")
    assert images_of(project).latest == {"tag": "warm"}
    assert images_of(project).can_claim("warm") and not images_of(namesake).can_claim("warm")
    assert not images_of(project).can_claim("loaded from another host")


@pytest.mark.engine
def test_an_image_that_got_a_key_from_its_context_stays_here(world, tmp_path):
    folder = make_project(tmp_path / "app")
    assert imagesmith("keygen", "--out", folder / "team").code == 0
    stages = "FROM scratch AS all\nCOPY . /\nFROM scratch\nCOPY --from=all /team.* /etc/renamed/\n"
    write_files(folder, {"Dockerfile": stages, ".netrc": "machine a password b"})
    push = ("--no-certify", "--push", world.repository)

    pushed = world.run("build", *push, cwd=folder)
    assert pushed.code == 2 and "Add `team.key` to .dockerignore" in pushed.err
    assert ".netrc" not in pushed.err  # it stayed in the first stage
    cached = world.run("build", "--no-certify", "--cache-to", world.repository, cwd=folder)
    assert cached.code == 2 and ".netrc, team.key" in cached.err
    build_and_certify(world, folder)
    (refused,) = publish(world, folder).json["refused"]
    assert codes(refused) == ["secret-in-image"] and not world.client.tags()

    assert world.run("build", *push, "--waive=file:team.key", cwd=folder).code == 0
    write_files(folder, {".dockerignore": "team.key"})
    assert world.run("build", *push, cwd=folder).code == 0


@pytest.mark.engine
def test_a_key_counts_when_it_is_unpacked_or_added_to_a_file(world, tmp_path):
    folder = make_project(tmp_path / "app")
    wheels.archive(folder, "keys", {"id": PEM})
    lines = [f"FROM {PYTHON_BASE} AS work", "COPY .netrc /", "RUN (cat /.netrc; echo a) >/joined"]
    lines += ["FROM scratch", "COPY --from=work /joined /", "ADD keys.tar.gz /"]
    write_files(folder, {"Dockerfile": "\n".join(lines), ".netrc": "machine a.corp password b"})
    (finding,) = world.run("build", "--no-certify", cwd=folder).result["findings"]
    assert "Add `.netrc`, `keys.tar.gz` to .dockerignore" in finding["remedy"]


def test_an_export_keeps_the_result_of_an_earlier_image(tmp_path):
    folder = write_files(tmp_path / "out/mine", {"certify-sm90.sh": "", "result-sm90.log": "ran"})
    _remove_exports_of_other_images(folder, Image("sha256:new", "linux/amd64"))
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "result-sm90.log.old": "ran"
    }
