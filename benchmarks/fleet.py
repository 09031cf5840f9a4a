"""Usage: python -m benchmarks.fleet [NODES...]

Times `imagesmith pick --fleet` from process start to exit, among 100 local certificates. Each
node is as large as kubectl prints a node of the GPU operator. The baseline only parses the file.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, product
from pathlib import Path

from tests.pick.fleets import ARCHS, DRIVERS, certify, node

RUNS = 5
FEATURES = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{number}": "true" for number in range(90)}
IMAGES = [
    {"names": [f"registry.example.com/app{number}@sha256:{'0' * 64}"], "sizeBytes": 10**9}
    for number in range(25)
]


def write_fleet(path, count):
    kinds = cycle(product(ARCHS, DRIVERS))
    with path.open("w") as file:
        file.write('{"kind": "List", "items": [')
        for number in range(count):
            labels = FEATURES | {"cloud.google.com/gke-nodepool": f"pool-{number % 20}"}
            made = node(f"node-{number}", *next(kinds), labels)
            made["metadata"]["annotations"] = {"feature-labels": ",".join(FEATURES)[:1500]}
            made["status"]["images"] = IMAGES
            file.write("," * bool(number) + json.dumps(made, indent=4))
        file.write("]}")


def measure(*arguments):
    """Returns the wall seconds, the CPU seconds and the peak MB of one run."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # With no engine, every certified image counts as present.
        os.environ.update(IMAGESMITH_HOME=home, IMAGESMITH_ENGINE="docker")
        os.environ["DOCKER_HOST"] = "unix:///none"
        for number in range(20):
            floor = ("525.60.13", "580.65.06")[number % 2]
            archs = sorted(set(ARCHS.values()))
            certify(f"sha256:{number:064x}", archs, floor, version=f"2.{number}.0")
        fleet = Path(home, "nodes.json")
        jobs = {
            "pick --fleet": ["-m", "imagesmith", "pick", "--fleet", fleet, "--json"],
            "json.load": ["-c", f"import json; json.load(open('{fleet}'))"],
        }
        for count in map(int, sys.argv[1:] or (50, 5000, 50000)):
            write_fleet(fleet, count)
            for name, arguments in jobs.items():
                runs = [measure(*arguments) for _ in range(RUNS)]
                wall, cpu, memory = map(statistics.median, zip(*runs, strict=True))
                print(
                    f"{count} nodes, {fleet.stat().st_size / 1e6:.0f} MB, {name}: "
                    f"{wall:.2f} s, {cpu:.2f} s of CPU, {memory:.0f} MB"
                )


if __name__ == "__main__":
    main()
