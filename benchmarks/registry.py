"""Usage: python -m benchmarks.registry

Counts the GETs of manifests, which some registries meter, in a repository of 5 images and of 50.
It needs Docker and `docker-registry`. The baseline is a host with an empty cache.
"""

import os
import shutil
import tempfile
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.engine.connect import connect
from imagesmith.model.progress import Progress
from tests.publish.conftest import World
from tests.registries import Front, RealRegistry


def gets(front, action, *arguments):
    asked = []
    front.before = lambda method, path: asked.append(method == "GET" and "/manifests/" in path)
    assert action(*arguments).code == 0
    return sum(asked)


def measure(world, front):
    pick = ("pick", "--from", world.repository, "--gpu", "90")
    for number in range(1, 51):
        image = world.image("torch", version=f"2.11.{number}")
        published = gets(front, world.publish, image.id)
        if number in (5, 50):
            shutil.rmtree(world.folder / "elsewhere", ignore_errors=True)
            first, again = (gets(front, world.elsewhere, *pick) for _ in range(2))
            print(f"{number} images: publish {published}, first pick {first}, next pick {again}")
        world.engine.delete(image)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(IMAGESMITH_HOME=f"{name}/home", DOCKER_CONFIG=name)
        engine = connect("docker", Network.from_host(), Progress())
        with RealRegistry(folder) as registry, Front(registry) as front:
            measure(World(engine, folder, front.host, ()), front)
