"""Usage: python -m benchmarks.pick

Times `imagesmith pick` among 1,000 local certificates, from process start to exit. The baseline
opens the same files as whole certificates. It needs an engine that holds at least one image.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from imagesmith._util.network import Network
from imagesmith.engine.connect import connect
from imagesmith.model.progress import Progress
from tests.certify.records import store_record

COUNT, RUNS = 1000, 9
BASELINE = """
from imagesmith import paths
from imagesmith.certify.certificate import Certificate
for path in paths.state_dir().glob("certificates/*/*.json"):
    Certificate.model_validate_json(path.read_bytes())
"""


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    engine = connect("auto", Network.from_host(), Progress(), may_download=False)
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["XDG_STATE_HOME"] = home
        os.environ.pop("IMAGESMITH_HOME", None)
        for index in range(COUNT - 1):
            store_record(days=-index, arch=(80, 86, 89, 90)[index % 4], version=f"2.{index % 13}.0")
        # The one image that is really there ranks last, so every other is considered first.
        store_record(digest=min(engine.image_ids()), version="1.7.0")
        jobs = {
            "imagesmith pick": ["-m", "imagesmith", "pick", "--gpu", "H100", "--driver", "580"],
            "opening every certificate whole": ["-c", BASELINE],
            "imagesmith --help": ["-m", "imagesmith", "--help"],
        }
        for name, arguments in jobs.items():
            times = [seconds(*arguments) for _ in range(RUNS + 1)][1:]
            print(f"{name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
