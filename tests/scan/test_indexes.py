"""Which image of an index is read, and the archives that Docker's containerd store saves."""

import hashlib
import json

import pytest

from imagesmith.model.errors import InputError
from imagesmith.oci.manifest import CONFIG, INDEX, MANIFEST, platform_digest
from tests.scan.made import digest, layout, library, oci, tar, write

AMD = oci({"amd.so": library("90")})
ARM = oci({"arm.so": library("90")}, architecture="arm64")


def entry(platform, **fields):
    where = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
    return {"mediaType": MANIFEST, "digest": platform, "platform": where, **fields}


@pytest.mark.parametrize(
    ("offered", "asked", "expected"),
    [
        ("linux/arm/v7 linux/arm64/v8", "linux/arm64", "linux/arm64/v8"),
        ("linux/amd64/v3 linux/amd64", "linux/amd64", "linux/amd64"),
        ("linux/amd64 linux/amd64/v3", "linux/amd64/v3", "linux/amd64/v3"),
        ("linux/amd64/v3 linux/amd64/v1", "linux/amd64/v2", "linux/amd64/v1"),
        ("linux/arm64/v9 linux/arm64", "linux/arm64/v8", "linux/arm64"),
    ],
)
def test_platforms_and_variants(offered, asked, expected):
    assert platform_digest(list(map(entry, offered.split())), asked) == expected


def test_arm_is_not_arm64():
    with pytest.raises(InputError, match="not for linux/arm64"):
        platform_digest([entry("linux/amd64"), entry("linux/arm/v7")], "linux/arm64")


@pytest.mark.parametrize(
    "other",
    [
        entry("unknown/unknown"),
        {"mediaType": "application/xml", "digest": "other"},
        {"mediaType": MANIFEST, "digest": "other", "artifactType": "application/spdx+json"},
        {"digest": "other", "annotations": {"io.containerd.manifest.subject": "image"}},
    ],
)
def test_what_is_no_image_is_passed_over(other):
    image = {"mediaType": MANIFEST, "digest": "image", "artifactType": CONFIG}
    assert platform_digest([other, image], "linux/amd64") == "image"


def saved(*pulled, also=None):
    """An index of both platforms, with the blobs of those that were pulled."""
    index = json.dumps({"schemaVersion": 2, "manifests": [AMD[1], ARM[1]]}).encode()
    blobs = {digest(index): index, **(also or {})}
    for own, _ in pulled:
        blobs |= own
    first = json.loads(blobs[pulled[0][1]["digest"]])
    config, *layers = (
        f"blobs/sha256/{e['digest'][7:]}" for e in [first["config"], *first["layers"]]
    )
    files = layout((blobs, {"mediaType": INDEX, "digest": digest(index), "size": len(index)}))
    return files | {"manifest.json": json.dumps([{"Config": config, "Layers": layers}]).encode()}


@pytest.fixture(params=["archive", "folder"])
def read(request, scan, tmp_path):
    def run(files, *flags):
        target = tmp_path / "image"
        write(target, files) if request.param == "folder" else target.write_bytes(tar(files))
        return [file["path"] for file in scan(target, *flags)["files"]]

    return run


def test_the_platform_that_is_asked_for_is_read_from_a_saved_index(read):
    assert read(saved(AMD, ARM)) == ["amd.so"]
    assert read(saved(AMD, ARM), "--platform", "linux/arm64") == ["arm.so"]


@pytest.mark.parametrize("also", [{}, {AMD[1]["digest"]: AMD[0][AMD[1]["digest"]]}])
def test_a_platform_that_was_not_pulled_is_not_on_offer(read, also):
    assert read(saved(ARM, also=also)) == ["arm.so"]


def test_a_layer_under_a_sha512_digest(read):
    blobs, descriptor = dict(AMD[0]), AMD[1]
    manifest = json.loads(blobs.pop(descriptor["digest"]))
    (layer,) = manifest["layers"]
    data = blobs.pop(layer["digest"])
    layer["digest"] = "sha512:" + hashlib.sha512(data).hexdigest()
    text = json.dumps(manifest).encode()
    blobs |= {layer["digest"]: data, digest(text): text}
    assert read(layout((blobs, descriptor | {"digest": digest(text)}))) == ["amd.so"]
