"""An image from the layer builder is published with the blobs that it was pushed with."""

import pytest

from tests.builder.test_build import TORCH, build

pytestmark = pytest.mark.engine


def test_publish_keeps_the_digest_and_alone_sets_certified_tags(world, index, matrix):
    path = matrix(TORCH + "python: 3.11", "default.yaml")
    flags = ["--arch", 90, "--push", world.repository]
    built = build(world.engine, path, *flags).result
    world.record("torch", world.engine.image(built["image"]))
    (published,) = world.publish("--matrix", path).json["published"]
    assert published["reference"] == built["pushed"] and built["cell"] not in published["tags"]
    assert world.cosign(published["reference"]) == [True, True]

    matrix(TORCH + "python: 3.11\nenv: {CHANGED: 1}", "default.yaml")
    assert build(world.engine, path, *flags).result["pushed"] != built["pushed"]
    held = {world.client.manifest(tag).digest for tag in published["tags"]}
    assert held == {built["pushed"].partition("@")[2]}
