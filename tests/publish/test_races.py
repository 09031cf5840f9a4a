"""Whatever is stored while an image is being published, what was taken back does not stay."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from imagesmith import api
from imagesmith._util import paths
from imagesmith.store.ledger import read_ledger
from tests.cli_runner import codes
from tests.registries import Front
from tests.waiting import until

pytestmark = pytest.mark.engine


class Machine:
    """Publishes, and has one other thing happen at a chosen request."""

    def __init__(self, world, front):
        self.world, self.front, self.image = world, front, world.image("torch")
        self.pool, self.others = ThreadPoolExecutor(1), []

    @property
    def verdict(self):
        return read_ledger().standing()[self.image.id][90].verdict

    def withdraw(self):
        """It waits for the publisher's lock, so it is only followed until it is stored."""
        self.others.append(self.pool.submit(api.withdraw, self.image.id, engine="docker"))
        until(lambda: self.verdict == "withdrawn")

    def fail(self):
        self.world.record("wrong-topk", self.image)

    def publish(self, step, happen):
        """Returns whether it had that many requests, and whether it published."""
        requests = itertools.count()
        happened = []

        def before(method, path):
            if not happened and next(requests) == step:
                happened.append(True)
                happen()

        self.front.before = before
        answer = api.publish(self.image.id, to=self.world.repository, engine="docker")
        self.front.before = lambda method, path: None
        assert all(not other.result().findings for other in self.others)
        return bool(happened), bool(answer.published)

    def is_offered(self):
        name = f"{self.world.repository}:uploaded-{self.image.id[7:19]}"
        verified = api.verify(name, key=self.world.key).verified
        assert verified == bool(self.world.certified_tags())
        return verified


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("event", "verdict"),
    [("withdraw", "withdrawn"), pytest.param("fail", "failed", marks=pytest.mark.slow)],
)
def test_at_each_request(world, registry, event, verdict, stride):
    with Front(registry) as front:
        for step in itertools.count(0, stride):
            world.use(front.host)
            machine = Machine(world, front)
            happened, published = machine.publish(step, getattr(machine, event))
            assert machine.is_offered() == published == (not happened), step
            assert machine.verdict == (verdict if happened else "certified")
            if not happened:
                break
    assert step > 40


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_any_order(world, registry, seed):
    chance = random.Random(seed)
    with Front(registry) as front:
        world.use(front.host)
        machine = Machine(world, front)
        events = [machine.withdraw, machine.fail, lambda: world.record("torch", machine.image)]
        for _ in range(10):
            if machine.verdict != "certified":
                events[2]()
            happened, published = machine.publish(chance.randrange(40), chance.choice(events))
            assert machine.is_offered() == published == (machine.verdict == "certified")
            if not happened and chance.random() < 0.5:
                machine.withdraw()
                assert not machine.others[-1].result().findings and not machine.is_offered()


@pytest.mark.parametrize("spoil", [lambda text: "", lambda text: text.replace("/team/", "/taem/")])
def test_a_publication_whose_file_is_damaged_is_not_taken_for_withdrawn(world, spoil):
    image = world.image("torch")
    pinned = world.publish().json["published"][0]["reference"]
    (path,) = (paths.state_dir() / "published").rglob("*.json")
    path.write_text(spoil(path.read_text()))
    ran = world.run("withdraw", image.id)
    assert (ran.code, codes(ran.json)) == (3, ["unreadable"]) and world.certified_tags()
    assert (world.run("withdraw", pinned).code, world.certified_tags()) == (0, {})
    assert world.run("withdraw", image.id).code == 0
