"""The team's own tags in a registry: signed, kept, moved, rolled back and withdrawn."""

import pytest

from imagesmith.engine.registry_access import pull_from
from imagesmith.model.project import Project
from imagesmith.store.projects import record_build
from tests.cli_runner import codes
from tests.publish.conftest import World

pytestmark = pytest.mark.engine

TAGS = ("--tag", "{version}-{arch}", "--tag", "git-{git_sha}", "--tag", "stable")


def release(world: World, version, *flags, archs=(90,)):
    labels = {
        "org.opencontainers.image.version": version,
        "org.opencontainers.image.revision": version.replace(".", "") * 14,
    }
    image = world.image("torch", archs=archs, labels=labels)
    return image, world.publish(*(flags or TAGS))


def holder(world, tag):
    manifest = world.client.manifest(tag)
    return manifest and manifest.config_digest


def test_release_roll_back_and_withdraw(world):
    first, ran = release(world, "1.0.0")
    (done,) = ran.json["published"]
    assert done["tags"][3:] == ["1.0.0-90", "git-1001001", "stable"]
    assert world.publish(*TAGS).json["published"] == [{**done, "steps": []}]
    assert world.publish().json["published"] == [
        {**done, "steps": []}
    ]  # no tag loses its signature
    assert world.cosign(f"{world.repository}:1.0.0-90") == [True, True]

    second, _ = release(world, "2.0.0")
    assert (holder(world, "1.0.0-90"), holder(world, "stable")) == (first.id, second.id)
    for tag in ("1.0.0-90", "git-1001001", "2.0.0-90", "stable"):
        verified = world.verify(tag)
        assert verified.code == 0 and tag in verified.json["certificates"][0]["tags"]
    picked = world.elsewhere("pick", "--gpu", "H100", "--from", world.repository)
    assert picked.json["tags"] == ["2.0.0-90", "git-2002002", "stable"]

    # Somebody who may push, but has no key, points tags at the earlier release.
    old, new = world.client.manifest("1.0.0-90"), world.client.manifest("2.0.0-90")
    for tag, code in (("2.0.0-90", "wrong-tag"), ("stable", "stale-tag"), ("prod", "wrong-tag")):
        world.client.put_manifest(tag, old)
        assert codes(world.verify(tag).json) == [code]
    world.client.put_manifest("2.0.0-90", new)

    assert world.publish(first.id, "--tag", "stable").code == 0  # the publisher rolls back
    assert (world.verify("stable").code, world.verify("1.0.0-90").code) == (0, 0)
    assert world.publish(second.id, "--tag", "stable").code == 0
    assert (holder(world, "stable"), world.verify("stable").code) == (second.id, 0)

    assert world.elsewhere("withdraw", f"{world.repository}:stable").code == 2
    assert world.elsewhere("withdraw", f"{world.repository}:2.0.0-90").code == 0
    assert [holder(world, tag) for tag in ("2.0.0-90", "git-2002002")] == [None, None]
    assert (holder(world, "stable"), world.verify("stable").code) == (first.id, 0)


def test_the_tags_go_to_the_last_build_whichever_was_tested_last(world):
    def build(torch, commit):
        labels = {"org.opencontainers.image.revision": commit * 40}
        image = world.image("torch", version=torch, labels=labels)
        record_build(Project("default"), image.tags[0], image.id)
        return image

    build("2.11.0", "a")
    earlier = build("2.10.0", "b")
    last = build("2.11.0", "c")
    world.record("torch", earlier, version="2.10.0")  # as `recertify` does
    assert world.publish("--tag", "stable").code == 0
    assert holder(world, "stable") == last.id


def test_a_tag_of_a_release_stays_with_its_image(world):
    first, _ = release(world, "1.0.0")
    tags = world.client.tags()
    _, ran = release(world, "1.0.0")
    assert (ran.code, codes(ran.json["refused"][0])) == (1, ["tag-taken"])
    assert (world.client.tags(), holder(world, "stable")) == (tags, first.id)

    name = f"{world.repository}:1.0.0-90"
    pull_from(world.engine, name, first.id, world.client.transport.network)
    assert world.run("withdraw", name).code == 0
    assert world.publish(*TAGS).code == world.verify("1.0.0-90").code == 0


def test_two_images_share_no_tag(world):
    release(world, "1.0.0", "--dry-run", archs=(80,))
    _, ran = release(world, "1.0.0")
    assert (ran.code, ran.json["error"]["code"], world.client.tags()) == (2, "shared-tag", [])
    assert "{arch}" in ran.json["error"]["remedy"]

    newer, ran = release(world, "1.1.0")  # the image for sm_80 is left from the earlier commit
    assert (ran.code, holder(world, "stable"), holder(world, "1.0.0-80")) == (0, newer.id, None)


def test_the_tag_goes_with_the_last_certificate_of_its_image(world, matrix):
    path = matrix('name: default\nframeworks: torch\ntags: "{version}-{arch}"')
    image, _ = release(world, "1.0.0", "--matrix", path, archs=(80, 90))
    assert len(world.verify("1.0.0-80-90").json["certificates"]) == 2
    assert world.run("withdraw", image.id, "--arch", 80).code == 0
    assert world.verify("1.0.0-80-90").code == 0
    assert codes(world.verify("1.0.0-80-90", "--arch", 80).json) == ["wrong-arch"]
    assert world.run("withdraw", image.id).code == 0
    assert holder(world, "1.0.0-80-90") is None
