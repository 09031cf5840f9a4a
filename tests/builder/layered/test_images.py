"""Images from the layer builder, in real engines and a real registry."""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import zipfile
from contextlib import closing

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith._util.streams import ChunkReader
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.builder import with_archive
from imagesmith.builder.layered.loading import Loader
from imagesmith.engine.access import Access
from imagesmith.engine.interface import NoZstdError, Sandbox
from imagesmith.engine.registry_access import pull_from
from imagesmith.model.platform import AMD64
from imagesmith.model.progress import Progress
from imagesmith.oci.archive import as_archive
from imagesmith.oci.credentials import Login
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from imagesmith.oci.uploads import Uploads
from imagesmith.resolve.lockfile import LockFile
from imagesmith.resolve.system.base_image import look_inside
from imagesmith.resolve.system.base_lock import BaseLock
from tests import wheels
from tests.builder.test_build import SITE, build
from tests.builder.test_hostile_text import TEXT
from tests.cli_runner import codes, imagesmith
from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE, run_in
from tests.registries import BASIC, LOGIN, Front
from tests.wheels import pure_source, write_files

pytestmark = pytest.mark.engine

# Each installer's notes of its own, and uv's scripts for shells other than sh.
INSTALLERS_OWN = re.compile(
    r"opt/venv/(bin/((de)?activate.+|pydoc\.bat)|\.gitignore|CACHEDIR.TAG|(.*/)?\.lock)"
    r"|.*/(_virtualenv\.[\w.-]+|uv_cache\.json|site-packages/__pycache__)"
)
OTHER_BYTES = re.compile(
    r".*\.pyc|.*\.dist-info/(RECORD|INSTALLER)|etc/ld\.so\.cache"
    r"|opt/venv/(pyvenv.cfg|bin/(activate|served))"
)
PUSHES = ("--no-certify", "--json", "--push")


def files_in(engine, image):
    """What a container sees: the kind, mode, owner and content of every path."""
    skipped = [
        f"--exclude=./{top}" for top in ("proc", "sys", "dev", "run", "etc/host*", "etc/resolv*")
    ]
    command = [
        "tar",
        "-C",
        "/",
        *skipped,
        "--exclude=./usr",
        "--hard-dereference",
        "-c",
        ".",
        "usr/local",
    ]
    found = {}
    with engine.run(Sandbox(image.id, command)) as (output, _):
        stream = io.BufferedReader(ChunkReader(out for out, _ in output))
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                name = os.path.normpath(member.name)
                data = archive.extractfile(member).read() if member.isfile() else b""
                content = None if OTHER_BYTES.fullmatch(name) else hashlib.sha256(data).hexdigest()
                if not INSTALLERS_OWN.fullmatch(name):
                    facts = member.type, oct(member.mode), member.uid, member.gid, member.linkname
                    found[name] = (*facts, content)
    return found


def settings_of(engine, image):
    printed = subprocess.check_output([engine.program(), "image", "inspect", image.id])
    config = json.loads(printed)[0]["Config"]
    config["Labels"].pop("io.buildah.version", None)
    keys = ("Cmd", "Entrypoint", "ExposedPorts", "Labels", "User", "WorkingDir")
    return {key: config.get(key) for key in keys} | {"Env": sorted(config["Env"])}


@pytest.fixture(scope="module")
def _served(_served_index, tmp_path_factory):
    """A package with scripts and data, and one of NVIDIA's with a real library."""
    folder = _served_index.folders["layered"] = tmp_path_factory.mktemp("layered")
    source = folder / "a.c"
    source.write_text("int answer(void) { return 42; }")
    flags = ["-shared", "-Wl,-soname,libnvanswer.so.1", "-o", source.with_suffix(".so")]
    subprocess.run(["gcc", *flags, source], check=True)
    library = {"nvidia/answer/lib/libnvanswer.so.1": source.with_suffix(".so").read_bytes()}
    wheels.wheel(folder, "nvidia-cublas", "13.1.0", library, tag=wheels.LINUX)
    files = {
        "served/__init__.py": "import ctypes\n"
        "def main(): print(ctypes.CDLL('libnvanswer.so.1').answer())",
        "served/python2.py": "print 'old'",
        "served/tests/test_it.py": "",
        "served-1.0.dist-info/entry_points.txt": "[console_scripts]\nserved = served:main\n",
        "served-1.0.data/scripts/tool": "#!python\nprint(1)\n",
        "served-1.0.data/data/share/served.txt": "shared",
        "served-1.0.data/headers/served.h": "",
    }
    wheels.wheel(folder, "served", "1.0", files, method=zipfile.ZIP_DEFLATED)


@pytest.fixture
def served(_served, index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_EXTRA_INDEX_URL", f"{index.address()}/layered")


def application(matrix, tmp_path, base, **more):
    write_files(tmp_path, {"conf/a[1].ini": "one", "conf/deep/b.ini": "two", "tool": "#!/bin/sh"})
    (tmp_path / "tool").chmod(0o755)
    if not (tmp_path / "conf/link").is_symlink():
        (tmp_path / "conf/link").symlink_to("deep")
    keys = {"frameworks": {"torch": "2.11.0"}, "python": "3.11", "arch": 80, "base": base}
    keys |= {"pip": "served", "user": 1234, "workdir": "/srv/app", "expose": [8000, "53/udp"]}
    keys |= {"copy": {"conf/a[1].ini": "/tmp/my app.ini", "conf": "all", "tool": "/usr/local/bin"}}
    keys |= {"env": {"NOTE": TEXT.replace("\n", "")}, "labels": {"team": 'a "$b"'}}
    return matrix(json.dumps(keys | {"entrypoint": ["served"]} | more))


def require_the_same(engine, path):
    images = []
    for builder in ("dockerfile", "layers"):
        ran = build(engine, path, "--builder", builder)
        assert (ran.result["verdict"], codes(ran.result)) == ("inspected", ["no-gpu"]), ran.out
        images.append(engine.image(ran.result["image"]))
    assert images[0].id != images[1].id
    assert settings_of(engine, images[0]) == settings_of(engine, images[1])
    first, second = (set(files_in(engine, image).items()) for image in images)
    assert len(first) > 1000 and not first ^ second, "\n".join(
        map(str, sorted(first ^ second, key=str)[:40])
    )
    listed = (run_in(engine, image.id, "/sbin/ldconfig", "-p") for image in images)
    first, second = (re.findall(".* => .*", each) for each in listed)
    assert first == second and first
    return images[1]


@PODMAN_IS_SLOW
@pytest.mark.usefixtures("index", "served")
def test_both_builders_give_the_same_image(engine, matrix, tmp_path):
    run = [f"rm -r /var/mail {SITE}/served/tests /srv/app/all/deep", "echo $CUDAARCHS >all/deep"]
    run += ["ln /srv/app/all/deep /tmp/hard && chmod 600 /etc/issue && chmod a+r /etc/issue"]
    image = require_the_same(engine, application(matrix, tmp_path, PYTHON_BASE, run=run))
    assert run_in(engine, image.id, "served") == "42\n"
    loaded = run_in(engine, image.id, "python", "-B", "-v", "-c", "import served")
    assert "served/__pycache__/__init__.cpython-311.pyc matches" in loaded


@pytest.mark.slow
@pytest.mark.usefixtures("index", "served")
def test_the_same_with_conda_apt_and_source(engine, matrix, tmp_path):
    write_files(tmp_path / "app", pure_source("app"))
    more = {"python": "3.12", "apt": ["tree"], "project": "app"}
    image = require_the_same(engine, application(matrix, tmp_path, PYTHON_BASE, **more))
    assert run_in(engine, image.id, "served") == "42\n"


@pytest.fixture(scope="module")
def base(docker, tmp_path_factory):
    lock = LockFile(tmp_path_factory.mktemp("base") / "lock")
    return Base(
        PYTHON_BASE, AMD64, BaseLock(lock, lambda: docker, Network(), Progress(), True), print
    )


def test_the_files_of_a_base_tell_what_a_probe_in_it_does(docker, base):
    probed = look_inside(docker, PYTHON_BASE, docker.image(PYTHON_BASE), AMD64)
    assert base.look_inside() == probed


class Remote:
    """A registry that has the base, and notes every request."""

    def __init__(self, front):
        self.front, self.requests, self.fault = front, [], lambda method, path: None
        self.base, self.repository = f"{front.host}/bases/python:1", f"{front.host}/team/app"
        front.before = self._note

    def _note(self, method, path):
        self.requests.append((method, path))
        return self.fault(method, path)

    def sent(self):
        """Counts the blobs since it was last asked."""
        count = sum(method == "PUT" and "/blobs/" in path for method, path in self.requests)
        self.requests.clear()
        return count


@pytest.fixture(scope="module")
def _remote(base, registry):
    with Front(registry) as front:
        remote = Remote(front)
        with closing(
            Registry(Reference.parse(f"{registry.host}/bases/python"), Network())
        ) as client:
            client.transport.login = Login(*LOGIN)
            Uploads(client, print).push(base.image, "1")
        yield remote


@pytest.fixture
def remote(_remote, index, served, tmp_path, monkeypatch):
    logins = {"auths": {_remote.front.host: {"auth": BASIC}}}
    write_files(tmp_path, {"docker/config.json": json.dumps(logins)})
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    _remote.repository = f"{_remote.front.host}/team/{os.urandom(4).hex()}"
    _remote.requests.clear()
    return _remote


def test_a_host_with_no_engine_pushes_what_any_other_would(docker, remote, index, matrix, tmp_path):
    path = application(matrix, tmp_path, remote.base)
    bare = {"IMAGESMITH_HOME": str(tmp_path / "bare"), "DOCKER_HOST": "unix:///none"}
    flags = ["build", "--matrix", path, "--engine=docker", *PUSHES, remote.repository]

    remote.fault = lambda method, at: method == "PUT" and "/manifests/" in at and (403, "Full.")
    ran = imagesmith(*flags, env=bare)
    assert (ran.code, ran.result["verdict"], ran.result["pushed"]) == (3, "error", None)
    assert "Full." in ran.out and codes(ran.result)[0] == "push-failed" and ran.result["image_id"]
    remote.fault = lambda method, at: None
    sent, _ = remote.sent(), index.requests.clear()
    ran = imagesmith(*flags, "--locked", env=bare)
    assert (ran.code, ran.result["verdict"], ran.result["image"]) == (0, "built", None), ran.out
    assert remote.sent() == 0 and not index.requests
    with closing(Registry(Reference.parse(remote.repository), Network.from_host())) as client:
        assert client.tags() == [ran.result["cell"]]
        layers = client.manifest(ran.result["cell"]).document["layers"]
    below = len(docker.image(PYTHON_BASE).layers)
    assert sent == len(layers) - below + 1  # the base's were mounted, and the config is a blob
    assert all(layer["mediaType"].endswith("+zstd") for layer in layers[below:])

    pushed, access = ran.result["pushed"], Access(remote.front.host, *LOGIN)
    if not docker.reads_zstd():
        with pytest.raises(NoZstdError) as raised:
            docker.pull(pushed, access=access)
        assert "--compression gzip" in raised.value.finding.remedy
        with_gzip = imagesmith(*flags, "--compression=gzip", env=bare).result
        assert with_gzip["image_id"] == ran.result["image_id"]
        pushed = with_gzip["pushed"]
    docker.pull(pushed, access=access)
    assert run_in(docker, pushed, "served") == "42\n"

    digest = json.loads(path.with_suffix(".lock").read_text())["bases"][remote.base]["digest"]
    docker.pull(f"{remote.base[:-2]}@{digest}", access=Access(remote.front.host, *LOGIN))
    os.utime(tmp_path / "tool", (1, 1))
    remote.requests.clear()
    home = {"IMAGESMITH_HOME": str(tmp_path / "other")}
    other = build(docker, path, "--locked", "--push", remote.repository, env=home)
    assert (other.result["verdict"], other.result["pushed"]) == ("inspected", ran.result["pushed"])
    of_the_base = {f"/v2/bases/python/blobs/{layer['digest']}" for layer in layers[:below]}
    assert not of_the_base & {at for method, at in remote.requests if method == "GET"}

    (tmp_path / "tool").write_text("#!/bin/sh\n")
    remote.requests.clear()
    assert imagesmith(*flags, env=bare).result["pushed"] != ran.result["pushed"]
    assert remote.sent() == 2  # that file's layer, and the config

    cleaned = imagesmith("clean", "--json", env=bare)
    assert cleaned.code == 0 and not (tmp_path / "bare/cache/blobs").exists()


def test_an_upload_that_breaks_is_sent_again(docker, remote, matrix, tmp_path):
    faults = [404, 503, 416]
    remote.fault = lambda method, at: (
        method == "PUT" and faults and "/blobs/" in at and faults.pop()
    )
    ran = build(docker, application(matrix, tmp_path, PYTHON_BASE), "--push", remote.repository)
    assert (ran.result["verdict"], faults) == ("inspected", []), ran.out
    with closing(Registry(Reference.parse(remote.repository), Network.from_host())) as client:
        manifest = client.manifest(ran.result["pushed"].partition("@")[2])
    assert manifest.config_digest == docker.config_digest(docker.image(ran.result["image"]))


def test_an_image_that_fails_is_not_pushed(docker, remote, matrix, tmp_path):
    path = application(matrix, tmp_path, PYTHON_BASE, pip="old-app")
    ran = build(docker, path, "--push", remote.repository)
    assert (ran.code, ran.result["verdict"], ran.result["pushed"]) == (1, "failed", None)
    assert not any(method == "PUT" and "/manifests/" in at for method, at in remote.requests)


def test_a_warm_cache_is_one_more_layer(docker, base):
    archive = as_archive({"/var/cache/kernels/a": b"compiled"})
    warmed = with_archive(base.image, archive, {"warmed": "sm_80"})
    image = Loader().load(docker, base, warmed, "imagesmith-test:warmed", print)
    assert image.layers[:-1] == docker.image(PYTHON_BASE).layers and image.labels["warmed"]
    assert run_in(docker, image.id, "cat", "/var/cache/kernels/a") == "compiled"


def test_a_dockerfile_is_pushed_by_its_engine(docker, remote, tmp_path):
    write_files(tmp_path, {"own/Dockerfile": "FROM scratch\nCOPY Dockerfile /\n"})
    flags = ["--dockerfile", tmp_path / "own/Dockerfile", "--arch=80", "--engine=docker"]
    ran = imagesmith("build", *flags, *PUSHES, remote.repository)
    assert ran.code == 0 and ran.result["pushed"].startswith(f"{remote.repository}@sha256:")


@pytest.mark.slow
def test_an_offline_build_mounts_a_base_that_lies_beside_its_push(docker, remote, matrix, tmp_path):
    path, house = application(matrix, tmp_path, remote.base), tmp_path / "house"
    flags = ["--matrix", path, "--engine=docker"]
    assert imagesmith("wheelhouse", *flags, "--out", house).code == 0
    docker.pull(remote.base, access=Access(remote.front.host, *LOGIN))
    remote.requests.clear()
    home = {"IMAGESMITH_HOME": str(tmp_path / "offline")}
    ran = imagesmith("build", *flags, "--wheelhouse", house, *PUSHES, remote.repository, env=home)
    docker.untag(remote.base)
    assert ran.code == 0, ran.out
    with closing(Registry(Reference.parse(remote.repository), Network.from_host())) as client:
        layers = client.manifest(ran.result["cell"]).document["layers"]
    assert remote.sent() == len(layers) - len(docker.image(PYTHON_BASE).layers) + 1


@pytest.mark.slow
def test_podman_pulls_and_runs_it(docker, embedded, remote, matrix, tmp_path):
    path = application(matrix, tmp_path, remote.base)
    ran = imagesmith("build", "--matrix", path, "--engine=docker", *PUSHES, remote.repository)
    image = pull_from(embedded, ran.result["pushed"], ran.result["image_id"], Network.from_host())
    assert run_in(embedded, image.id, "served") == "42\n"


@pytest.mark.slow
def test_apptainer_runs_it(docker, remote, matrix, tmp_path):
    path = application(matrix, tmp_path, remote.base, env={})  # it reads variables with a shell
    ran = imagesmith("build", "--matrix", path, "--engine=docker", *PUSHES, remote.repository)
    program = conda.install("apptainer", ["apptainer"], Network.from_host()) / "bin/apptainer"
    env = os.environ | {"APPTAINER_CACHEDIR": str(tmp_path / "cache")}
    env |= dict(zip(("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD"), LOGIN, strict=True))
    env["PATH"] = f"{program.parent}:{env['PATH']}"
    source = f"docker://{ran.result['pushed']}"
    subprocess.run(
        [program, "build", "--no-https", "--sandbox", tmp_path / "root", source],
        env=env,
        check=True,
    )
    assert (
        subprocess.check_output([program, "run", "--no-privs", tmp_path / "root"], env=env)
        == b"42\n"
    )
