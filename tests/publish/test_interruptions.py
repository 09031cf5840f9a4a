"""However a publication ends, no certified tag stands without a valid certificate."""

import itertools
import subprocess
import threading

import pytest

from imagesmith.publish import keys
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.evidence import evidence_for
from tests.cli_runner import command
from tests.registries import Front

pytestmark = pytest.mark.engine


def assert_every_tag_has_its_evidence(world):
    for tag in world.certified_tags():
        manifest = world.client.manifest(tag)
        assert 90 in evidence_for(world.client, manifest, [keys.read_public(str(world.key))]).valid
        assert all(Attachments(world.client, manifest).layouts().values())


def cut_short(front, words, step, act):
    """Runs the command, and acts at its `step`th change of a manifest. False if it has fewer."""
    changes, reached = itertools.count(1), threading.Event()

    def before(method, path):
        if method in ("PUT", "DELETE") and "/manifests/" in path and next(changes) == step:
            act(process)
            reached.set()
        return reached.is_set() and 400

    front.before = before
    with subprocess.Popen(
        command(*words), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert b"Traceback" not in process.stderr.read()
    front.before = lambda method, path: None
    assert (process.returncode != 0) == reached.is_set()
    return reached.is_set()


@pytest.mark.slow
def test_killing_publish_at_each_step(world, registry):
    world.image("torch")
    with Front(registry) as front:
        for step in itertools.count(1):
            world.use(front.host)
            if not cut_short(
                front, ["publish", "--to", world.repository], step, lambda p: p.kill()
            ):
                break
            assert_every_tag_has_its_evidence(world)
            assert world.publish().code == 0
            assert len(world.certified_tags()) == 3
            assert_every_tag_has_its_evidence(world)
    assert step == 9  # the image, two envelopes, their index and `.att` tag, and three tags


@pytest.mark.parametrize("step", [pytest.param(3, marks=pytest.mark.slow), 7])
def test_the_registry_dying_midway(world, registry, step):
    world.image("torch")
    with Front(registry) as front:
        world.use(front.host)
        changes = itertools.count(1)

        def before(method, path):
            if method == "PUT" and "/manifests/" in path and next(changes) == step:
                registry.kill()

        front.before = before
        try:
            assert world.publish().code == 3
        finally:
            registry.start()
        assert len(world.certified_tags()) == (1 if step == 7 else 0)
        assert_every_tag_has_its_evidence(world)
        assert (world.publish().code, len(world.certified_tags())) == (0, 3)


@pytest.mark.slow
def test_killing_withdraw_at_each_step(world, registry):
    with Front(registry) as front:
        for step in itertools.count(1, 2):
            world.use(front.host)
            image = world.image("torch")
            assert world.publish().code == 0
            if not cut_short(front, ["withdraw", image.id], step, lambda p: p.kill()):
                break
            assert_every_tag_has_its_evidence(world)
            assert (world.run("withdraw", image.id).code, world.certified_tags()) == (0, {})
            manifest = world.client.manifest(f"uploaded-{image.id[7:19]}")
            assert not any(Attachments(world.client, manifest).layouts().values())
    assert step > 9
