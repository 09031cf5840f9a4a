"""Usage: python -m benchmarks.plan

Times `imagesmith plan` on matrices of growing size, and `--help`, from process start to exit.
The baseline is a Python that starts and does nothing.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.registry import recipes

ARCHS = [60, 61, 70, 75, 80, 86, 89, 90, 100, 120]


def median(*arguments: object) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    print(f"python: {median('-c', ''):.2f} s")
    print(f"imagesmith --help: {median('-m', 'imagesmith', '--help'):.2f} s")
    axes = {
        "frameworks": {"torch": list(recipes()["torch"].releases)[:20]},
        "python": ["3.10", "3.11", "3.12", "3.13", "3.14"],
    }
    with tempfile.TemporaryDirectory() as folder:
        for archs, toolkits in ((1, 10), (5, 10), (10, 10), (10, 20)):
            path = Path(folder, "big.yaml")
            cuda = known_toolkits()[-3 - toolkits : -3]
            path.write_text(json.dumps({**axes, "arch": ARCHS[-archs:], "cuda": cuda}))
            plan = ("-m", "imagesmith", "plan", "--matrix", path)
            text, as_json = median(*plan), median(*plan, "--json")
            print(f"plan of {100 * archs * toolkits:,}: {text:.2f} s; with --json {as_json:.2f} s")


if __name__ == "__main__":
    main()
