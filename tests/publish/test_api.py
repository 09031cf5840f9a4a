"""A program publishes, verifies and withdraws."""

import pytest

from imagesmith import api
from tests.cli_runner import imagesmith

pytestmark = pytest.mark.engine


def test_publish_verify_withdraw(world):
    image = world.image("torch")
    published = api.publish(image.id, to=world.repository, engine="docker")
    assert (len(published.published), published.refused) == (1, ())
    reference = f"{world.repository}:{min(world.certified_tags())}"
    verified = api.verify(reference, key=world.key)
    assert verified.verified and not api.verify(reference, arch=80, key=world.key).verified
    assert api.withdraw(image.id, engine="docker").findings == ()
    assert not api.verify(verified.reference, key=world.key).verified


def test_verify_tells_of_a_waiver(world):
    world.image("waived")
    assert world.publish().code == 0
    reference = f"{world.repository}:{min(world.certified_tags())}"
    (signed,) = api.verify(reference, key=world.key).certificates
    assert api.LeftOut("old-arch", "it is waived") in signed.covers.left_out
    assert "old-arch is waived" in imagesmith("verify", reference, "--key", world.key).out
