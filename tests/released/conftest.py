"""What release 0.1.0 wrote, laid out as on a user's host."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.registries import BASIC, LOGIN

RELEASED = Path(__file__).with_name("0.1.0")
KEY_PASSWORD = "released"


def expected(name):
    return json.loads((RELEASED / "expected" / f"{name}.json").read_text())


def contains(whole, part):
    """Whether `whole` says all that `part` does. A later release may add keys."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            key in whole and contains(whole[key], value) for key, value in part.items()
        )
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the stored files, as imagesmith's home, with the project as the current folder."""
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    monkeypatch.setenv("IMAGESMITH_HOME", str(folder))
    monkeypatch.chdir(folder / "project")
    return folder


@pytest.fixture
def loaded(stored, docker):
    """The exported image, in Docker under the name that it was built with."""
    (archive,) = stored.glob("export/*/image.tar")
    subprocess.run(["docker", "load", "--input", archive], check=True)
    (result,) = expected("import")["results"]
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
        _move_publication(stored, f"{registry.host}/{path}")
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


def _move_publication(stored, repository):
    """The registry has another port in each run, and the file is named for the reference."""
    (path,) = stored.glob("state/published/*/*.json")
    fields = json.loads(path.read_text())
    fields["pinned"] = f"{repository}@{fields['pinned'].partition('@')[2]}"
    key = hashlib.sha256(fields["pinned"].encode()).hexdigest()[:16]
    path.rename(path.with_name(f"sm90-{key}.json")).write_text(json.dumps(fields))
