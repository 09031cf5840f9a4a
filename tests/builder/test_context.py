"""An image holds what its folder does, and no secret of the folder is pushed."""

import os
import random
import stat

import pytest

from imagesmith._util import file_digests
from imagesmith._util.network import Network
from imagesmith.config.application import Exclusions
from imagesmith.config.context_files import docker_context
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.docker import Docker
from imagesmith.model.progress import Progress
from tests.builder.test_build import SITE, build
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, private_daemon, run_in
from tests.wheels import pure_source, write_files

NAMES = ["a", "b", "A", "ab", "a.pem", "!a"]
PARTS = [
    "a",
    "b",
    "A",
    "*",
    "**",
    "**.pem",
    "*.pem",
    "a**",
    "?",
    "[ab]",
    "[^a]",
    "[!a]",
    "\\!a",
    ".",
]


def edit_unseen(path, text):
    """Changes a file as `cp -p` or Nix would, so that its size and time stay."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_large_file_is_hashed_again_after_any_change(own_record, tmp_path, monkeypatch):
    monkeypatch.setattr(file_digests, "_WORTH_CACHING", 0)
    monkeypatch.setattr(file_digests, "_CLOCK_STEP_NS", -(10**9))
    path = write_files(tmp_path, {"weights": "one"}) / "weights"
    status = path.stat()
    first = file_digests.digest_of(path, status)
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        edit_unseen(path, "two")
    assert file_digests.digest_of(path, status) == first  # from the cache
    assert file_digests.digest_of(path, path.stat()) != first


@pytest.mark.engine
@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.slow)])
def test_dockerignore_agrees_with_buildkit(tmp_path, monkeypatch, count):
    chance = random.Random(count)
    dockerfile = write_files(tmp_path / "recipe", {"Dockerfile": "FROM scratch\nCOPY . /"})
    with private_daemon("containerd") as address:
        monkeypatch.setenv("DOCKER_HOST", address)
        engine = Docker(Network.from_host(), Progress())
        for case in range(count):
            lines = []
            for _ in range(chance.randint(1, 6)):
                pattern = "/".join(chance.choices(PARTS, k=chance.randint(1, 3)))
                start, end = chance.choice(["", "", "/", " ", "!", "! "]), chance.choice(["", "/"])
                lines.append(start + pattern + end)
            folder = write_files(tmp_path / f"in-{case}", {".dockerignore": "\n".join(lines)})
            for _ in range(40):
                path = folder.joinpath(*chance.choices(NAMES, k=chance.randint(1, 4)))
                if not any(map(os.path.isfile, path.parents)) and not path.exists():
                    write_files(path.parent, {path.name: ""})
            out = tmp_path / f"out-{case}"
            job = BuildJob(folder, None, {}, True, output=out, dockerfile=dockerfile / "Dockerfile")
            engine.build(job, lambda line: None)
            sent = {str(path.relative_to(out)) for path in out.rglob("*")}
            listing = docker_context(folder, folder / ".dockerignore", Exclusions())
            assert set(listing.files) == sent, lines


@pytest.mark.engine
@pytest.mark.parametrize("builder", ["dockerfile", "layers"])
def test_a_project_is_never_stale(docker, index, tmp_path, builder):
    files = {"imagesmith.yaml": f"project: .\narch: 80\nbase: {PYTHON_BASE}", "private/a": ""}
    folder = write_files(tmp_path / "trainer", pure_source("app") | files | {"app.py": "LR = 0.1"})
    (folder / "private").chmod(0o700)
    (folder / "shared").mkdir()
    (folder / "shared").chmod(0o777)
    script = f"cat /app/app.py {SITE}/app.py; stat --printf ' %a' /app/private /app/shared"
    for rate in ("LR = 0.1", "LR = 0.9"):
        edit_unseen(folder / "app.py", rate)
        ran = build(docker, folder / "imagesmith.yaml", "--no-certify", "--builder", builder)
        assert run_in(docker, ran.result["image"], "sh", "-c", script) == f"{rate}{rate} 700 777"


@pytest.mark.engine
@PODMAN_IS_SLOW
def test_the_engine_reads_the_folder_of_a_users_dockerfile(engine, tmp_path):
    files = {"Dockerfile": f"FROM {PYTHON_BASE}\nCOPY . /app", ".dockerignore": "ENV/\n**.log"}
    files |= {"imagesmith.yaml": "dockerfile: Dockerfile\narch: 80", "a/b.log": ""}
    folder = write_files(tmp_path / "trainer", files | {"env/cartpole.py": "LR = 0.1"})
    (folder / "env").chmod(stat.S_IRUSR | stat.S_IXUSR)
    script = "cd /app; cat env/cartpole.py; stat --printf ' %a ' env; ls a; tail -n 1 Dockerfile"
    for rate in ("LR = 0.1", "LR = 0.9"):
        edit_unseen(folder / "env/cartpole.py", rate)
        image = build(engine, folder / "imagesmith.yaml", "--no-certify").result["image"]
        assert run_in(engine, image, "sh", "-c", script) == f"{rate} 500 COPY . /app"
