"""Lists, manifests and indexes, as the distribution API allows a registry to give them."""

import hashlib
from types import SimpleNamespace

import pytest
from httpx import Response

from imagesmith.engine.upload import upload_tag, uploaded
from imagesmith.model.errors import HostError
from imagesmith.oci.manifest import INDEX, MANIFEST
from imagesmith.oci.registry import Manifest, as_bytes
from imagesmith.publish.attachments import Attachments

CONFIG_DIGEST = "sha256:" + "a" * 64


def image(config_digest):
    return Manifest(
        as_bytes({"mediaType": MANIFEST, "config": {"digest": config_digest}}), MANIFEST
    )


def index(*descriptors):
    return Manifest(as_bytes({"mediaType": INDEX, "manifests": descriptors}), INDEX)


def holding(manifests):
    """Has every blob, no referrers API, and these manifests by tag or digest."""

    def answer(request):
        name = request.url.path.rpartition("/")[2]
        if request.method == "PUT":
            manifests[name] = Manifest(request.content, request.headers["Content-Type"])
            return Response(201)
        if "/manifests/" in request.url.path and name in manifests:
            kind = {"Content-Type": manifests[name].media_type}
            return Response(200, headers=kind, content=manifests[name].data)
        return Response(200 if request.method == "HEAD" else 404)

    return answer


@pytest.mark.parametrize("count", [0, 1000, 2500])
def test_tags_in_pages_with_no_link(answering, count):
    tags = [f"{number:04}" for number in range(count)]

    def answer(request):
        query = request.url.params
        page = [tag for tag in tags if tag > query.get("last", "")][: int(query["n"])]
        return Response(200, json={"tags": page or None})

    assert answering(answer).tags() == tags


@pytest.mark.parametrize("status", [200, 405])
def test_a_full_page_from_a_registry_that_ignores_or_refuses_a_last_tag(answering, status):
    tags = [f"{number:04}" for number in range(1000)]

    def answer(request):
        return Response(status if "last" in request.url.params else 200, json={"tags": tags})

    assert answering(answer).tags() == tags


def test_a_manifest_is_written_under_the_type_that_it_states(answering):
    held = {"1.0": Manifest(image(CONFIG_DIGEST).data, "application/json")}
    registry = answering(holding(held))
    found = registry.manifest("1.0")
    registry.put_manifest("copy", found)
    assert (held["copy"].media_type, found.descriptor["mediaType"]) == (MANIFEST, MANIFEST)


def test_a_sha512_digest_is_checked(answering):
    right, wrong = ("sha512:" + hashlib.sha512(data).hexdigest() for data in (b"{}", b"[]"))
    registry = answering(holding(dict.fromkeys((right, wrong), Manifest(b"{}", MANIFEST))))
    assert registry.manifest(right).data == b"{}"
    with pytest.raises(ValueError, match="does not match"):
        registry.manifest(wrong)


def test_the_uploaded_image_is_found_among_variants_in_a_nested_index(answering):
    other, own = image("sha256:" + "b" * 64), image(CONFIG_DIGEST)
    where = {"os": "linux", "architecture": "amd64"}
    inner = index(
        other.descriptor | {"platform": where},
        own.descriptor | {"platform": where | {"variant": "v3"}},
    )
    held = {each.digest: each for each in (other, own, inner)}
    held[upload_tag(CONFIG_DIGEST[7:19])] = index(inner.descriptor)
    registry, local = answering(holding(held)), SimpleNamespace(platform="linux/amd64")
    assert uploaded(registry, local, CONFIG_DIGEST) == own
    assert uploaded(registry, local, CONFIG_DIGEST[:-1] + "0") is None


def test_an_image_under_the_referrers_tag_is_not_overwritten(answering):
    subject = image(CONFIG_DIGEST)
    tag = subject.digest.replace(":", "-")
    held = {tag: subject}
    with pytest.raises(HostError, match="holds something else"):
        Attachments(answering(holding(held)), subject).attach({"urn:test": {}}, "hint")
    assert held[tag] == subject
