"""Usage: python -m benchmarks.rebuild [BASE [WHEELHOUSE]]

Builds examples/service, changes one line of its code, and builds it again. The baseline is the
first build. Then it adds an extension. Each time runs up to the start of certification.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.engine.connect import connect

EXAMPLES = Path(__file__).parents[1] / "examples"


class Timer(api.Progress):
    def __init__(self):
        self.began, self.seconds = time.perf_counter(), None

    def stage(self, task, stage):
        if stage in ("inspecting", "certifying") and self.seconds is None:
            self.seconds = time.perf_counter() - self.began


def build(folder, what, before=()):
    timer, sources = Timer(), dict(zip(("base", "wheelhouse"), sys.argv[1:], strict=False))
    (result,) = api.build(folder / "imagesmith.yaml", arch=80, progress=timer, **sources).results
    layers = connect("auto", Network.from_host(), timer).image(result.image).layers
    kept = sum(layer in before for layer in layers)
    print(f"{what}: {timer.seconds:.1f} s, {kept} of {len(layers)} layers kept, {result.verdict}")
    return layers


def append(path, text):
    path.write_text(path.read_text() + text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        folder = shutil.copytree(EXAMPLES / "service", Path(work, "service"))
        layers = build(folder, "first build")
        for number in range(3):
            append(folder / "src/similar/server.py", f"# {time.time()} {number}\n")
            layers = build(folder, "one line changed", layers)
        shutil.copytree(EXAMPLES / "own-stack/scale", Path(work, "scale"))
        append(folder / "imagesmith.yaml", "extensions: [../scale]\n")
        build(folder, "an extension added", layers)
