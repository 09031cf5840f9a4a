"""Registries that have immutable tags, deny what is absent, or meter their manifests."""

import re

import pytest

from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from tests.cli_runner import codes
from tests.publish.test_publish import CELL, FAMILY
from tests.registries import Front

pytestmark = pytest.mark.engine

OF_ECR = (
    "The image tag already exists and cannot be overwritten because the repository is immutable."
)


def behind(world, registry):
    """The same repository, past the front."""
    name = world.repository.partition("/")[2]
    client = Registry(Reference.parse(f"{registry.host}/{name}"), world.client.transport.network)
    client.transport.login = world.client.transport.login
    return client


@pytest.mark.parametrize("modern", [True, False])
def test_immutable_tags(world, registry, modern):
    with Front(registry, modern=modern) as front:
        world.use(front.host)
        real = behind(world, registry)

        def immutable(method, path):
            tag = path.partition("/manifests/")[2]
            return (
                method == "PUT" and tag and ":" not in tag and real.manifest(tag) and (400, OF_ECR)
            )

        front.before = immutable
        old = world.image("torch", version="2.10.0")
        (first,) = world.publish().json["published"]
        assert (len(first["tags"]), first["findings"]) == (3, [])
        assert world.cosign(first["reference"]) == [True, True]

        new = world.image("torch")
        ran = world.publish(new.id)
        (second,) = ran.json["published"]
        assert (ran.code, codes(second), FAMILY in second["tags"]) == (0, ["tag-immutable"], False)
        assert OF_ECR in second["findings"][0]["message"]
        assert world.verify(second["tags"][0]).code == 0
        assert codes(world.verify(FAMILY).json) == ["stale-tag"]

        ran = world.run("withdraw", old.id)
        assert (ran.code, codes(ran.json)) == (3, ["tag-immutable"])
        gone = world.verify(FAMILY)
        assert (gone.code, codes(gone.json)) == (1, ["no-certificate"])
        assert world.cosign(first["reference"]) == [False, False]


def test_the_first_publish_to_a_registry_that_hides_what_is_absent(world, registry):
    world.image("torch")
    with Front(registry, modern=True) as quay:
        world.use(quay.host)
        quay.is_new = True
        assert (world.publish().code, len(world.certified_tags())) == (0, 3)
    with Front(registry) as artifactory:
        world.use(artifactory.host)
        real = behind(world, registry)

        def denies(method, path):
            version = path.partition("/manifests/")[2]
            return method in ("GET", "HEAD") and version and not real.manifest(version) and 403

        artifactory.before = denies
        assert (world.publish().code, len(world.certified_tags())) == (0, 3)
        artifactory.before = lambda method, path: path != "/v2/" and (403, "The quota is used up.")
        (refused,) = world.publish().json["refused"]
        assert "It says: The quota is used up." in refused["findings"][0]["message"]


def test_manifests_are_fetched_once(world, registry):
    with Front(registry) as front:
        world.use(front.host)
        fetched = []
        front.before = lambda method, path: fetched.extend(
            re.findall("^GET .*/manifests/.*", f"{method} {path}")
        )
        for version in ("2.9.0", "2.10.0", "2.11.0"):
            image = world.image("torch", version=version)
            fetched.clear()
            assert world.publish(image.id).code == 0 and len(fetched) <= 8
        for most in (15, 0):
            fetched.clear()
            assert world.elsewhere("pick", "--from", world.repository, "--gpu", "90").code == 0
            assert len(fetched) <= most


def test_a_tag_beside_a_digest_is_checked_too(world):
    world.image("torch", archs=(80,))
    digest = world.publish().json["published"][0]["reference"].partition("@")[2]

    def verified(tag):
        return codes(world.elsewhere("verify", f"{world.repository}:{tag}@{digest}").json)

    assert verified(f"{CELL}-sm80") == verified("mine") == []
    assert (verified(f"{CELL}-sm90"), verified("other-sm80")) == (["wrong-arch"], ["wrong-tag"])


def test_a_moving_tag_that_was_pointed_back(world):
    world.image("torch", version="2.10.0"), world.image("torch")
    new, old = world.publish().json["published"]
    assert world.verify(FAMILY).code == 0
    world.client.put_manifest(FAMILY, world.client.manifest(old["tags"][0]))
    ran = world.verify(FAMILY)
    assert (ran.code, codes(ran.json)) == (1, ["stale-tag"])
    assert new["tags"][0] in ran.json["findings"][0]["message"]
    assert world.verify(old["tags"][0]).code == 0
