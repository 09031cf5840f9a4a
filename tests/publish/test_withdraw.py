"""Nothing brings back, or leaves behind, an image that was withdrawn or has proved bad."""

import pytest

from imagesmith.publish import keys
from tests.cli_runner import codes
from tests.publish.conftest import verdict_in
from tests.publish.test_publish import CELL, FAMILY
from tests.registries import Front

pytestmark = pytest.mark.engine


def test_a_publication_that_was_cut_short_is_withdrawn_too(world, registry):
    with Front(registry) as front:
        world.use(front.host)
        image = world.image("torch")
        front.before = lambda method, path: method == "PUT" and path.endswith(FAMILY) and 403
        assert (world.publish().code, len(world.certified_tags())) == (3, 2)
        assert (world.run("withdraw", image.id).code, world.certified_tags()) == (0, {})


def test_a_moving_tag_passes_over_an_image_that_has_failed(world):
    old, new = world.image("torch", version="2.10.0"), world.image("torch")
    world.publish()
    world.record("wrong-topk", new)
    (refused,) = world.publish().json["refused"]
    assert verdict_in(refused["findings"][0]) == "failed"
    assert "imagesmith withdraw" in refused["findings"][0]["remedy"]
    assert world.certified_tags()[FAMILY] == old.id
    world.run("withdraw", old.id)
    assert FAMILY not in world.certified_tags()


def test_another_hosts_withdrawal_holds(world):
    image = world.image("torch", archs=(89, 90))
    pinned = world.publish().json["published"][0]["reference"]
    assert world.elsewhere("withdraw", pinned, "--arch", 90).code == 0
    assert [world.run("pick", "--gpu", gpus).code for gpus in ("89", "90", "89,90")] == [0, 1, 1]
    assert world.verdict_that_stops_pick("89,90") == "withdrawn"
    listed = world.run("list", "--from", world.repository).json["images"]
    assert [each["verdict"] for each in listed] == ["certified", "withdrawn"]
    ran = world.publish()
    assert (ran.code, FAMILY in world.certified_tags()) == (1, False)
    (finding,) = ran.json["refused"][0]["findings"]
    assert finding["code"] == "not-certified" and "has withdrawn it" in finding["message"]
    world.record("torch", image)
    assert (world.publish().code, world.verify(FAMILY).code) == (0, 0)

    planned = world.run("withdraw", image.tags[0], "--dry-run").json
    assert planned["archs"] == ["89", "90"]


def test_every_key_that_signed_it_has_to_go(world):
    image, second = world.image("torch"), keys.generate(world.folder / "second.key", b"")
    world.publish()
    pinned = world.publish("--key", world.folder / "second.key").json["published"][0]["reference"]
    assert codes(world.elsewhere("withdraw", pinned, "--dry-run").json) == ["bad-signature"]
    assert world.run("withdraw", image.id).code == 0
    assert world.cosign(pinned) == world.cosign(pinned, key=second) == [False, False]


def test_an_immutable_tag_that_was_moved_still_names_its_own_image(world):
    image = world.image("torch")
    world.image("torch", version="2.12.0")
    world.publish()
    tag = f"{CELL}-sm90-{image.id[7:19]}"
    world.client.put_manifest(tag, world.client.manifest(FAMILY))
    planned = world.run("withdraw", f"{world.repository}:{tag}", "--dry-run").json
    assert planned["config_digest"] == image.id
