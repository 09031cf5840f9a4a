"""What each release wrote, laid out as on a user's host. README.md describes the folders."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from tests.registries import BASIC, LOGIN

RELEASED = Path(__file__).with_name("0.1.0")
RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected"))
KEY_PASSWORD = "released"


def expected(release, name):
    return json.loads((release / "expected" / f"{name}.json").read_text())


def for_each_entry(name):
    """Runs a test for each entry of an expected file, in every release that has the file."""
    cases = [
        pytest.param(release, key, value, id=f"{release.name}-{key}")
        for release in RELEASES
        if (release / "expected" / f"{name}.json").exists()
        for key, value in expected(release, name).items()
    ]
    return pytest.mark.parametrize(("release", "name", "released"), cases)


def contains(whole, part):
    """Whether `whole` says all that `part` does. A later release may add keys."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and contains(whole[key], value) for key, value in part.items()
        )
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """A copy of the stored files, as imagesmith's home, with the project as the current folder."""
    folder = shutil.copytree(release, tmp_path / "released")
    monkeypatch.setenv("IMAGESMITH_HOME", str(folder))
    monkeypatch.chdir(folder / "project")
    return folder


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """Leaves no engine, and a server that refuses everything as the only index and proxy.

    Returns the list of the requests that the server gets.
    """
    requests = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(403)

        do_HEAD = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in ("INDEX_URL", "TORCH_INDEX_URL", "CONDA_CHANNEL"):
            monkeypatch.setenv(f"IMAGESMITH_{name}", f"{address}/{name.lower()}")
        for name, value in (("http_proxy", address), ("https_proxy", address), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        monkeypatch.setenv("IMAGESMITH_ENGINE", "docker")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
        yield requests
        server.shutdown()


def with_plugins(folder):
    """Returns the variables with which a new Python finds the plugins in the folder's `site`."""
    return {"PYTHONPATH": os.pathsep.join([str(folder / "site"), os.getenv("PYTHONPATH", "")])}


@pytest.fixture
def loaded(stored, docker):
    """The exported image, in Docker under the name that it was built with."""
    (archive,) = stored.glob("export/*/image.tar")
    subprocess.run(["docker", "load", "--input", archive], check=True)
    (result,) = expected(stored, "import")["results"]
    docker.tag(result["image_id"], result["image"])
    return result["image"]


@pytest.fixture
def restore_repository(stored, registry, tmp_path, monkeypatch):
    """Uploads the published repository, less the tags that `without` matches."""
    (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.host: {"auth": BASIC}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    path = f"released/{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"
    blobs = stored / "repository/blobs"

    def restore(without=lambda tag: False):
        root = f"http://{registry.host}/v2/{path}/"
        with httpx.Client(base_url=root, auth=LOGIN, trust_env=False) as client:
            for tag, digest in json.loads((stored / "repository/tags.json").read_text()).items():
                if not without(tag):
                    _put_manifest(client, blobs, digest, tag)
        move_publication(stored, f"{registry.host}/{path}")
        return f"{registry.host}/{path}"

    return restore


def _put_manifest(client, blobs, digest, name):
    data = (blobs / digest[7:]).read_bytes()
    manifest = json.loads(data)
    for inner in manifest.get("manifests", ()):
        _put_manifest(client, blobs, inner["digest"], inner["digest"])
    for blob in [manifest["config"], *manifest["layers"]] if "config" in manifest else ():
        started = client.post("blobs/uploads/")
        place = started.url.join(started.headers["Location"])
        place = place.copy_add_param("digest", blob["digest"])
        client.put(place, content=(blobs / blob["digest"][7:]).read_bytes()).raise_for_status()
    headers = {"Content-Type": manifest["mediaType"]}
    client.put(f"manifests/{name}", content=data, headers=headers).raise_for_status()


def move_publication(stored, repository):
    """The registry has another port in each run, and the file is named for the reference."""
    (path,) = stored.glob("state/published/*/*.json")
    fields = json.loads(path.read_text())
    fields["pinned"] = f"{repository}@{fields['pinned'].partition('@')[2]}"
    key = hashlib.sha256(fields["pinned"].encode()).hexdigest()[:16]
    path.rename(path.with_name(f"sm90-{key}.json")).write_text(json.dumps(fields))
