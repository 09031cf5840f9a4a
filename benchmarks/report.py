"""Usage: python -m benchmarks.report

Times `report` and `list` on 1,000 and on 10,000 published certificates, each of another image. The
baseline opens the same files as whole certificates, and keeps none.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from imagesmith.store.ledger import read_ledger, store_publication
from tests.certify.records import captured

BASELINE = """
from imagesmith._util import paths
from imagesmith.store.certificate import read_certificate
for path in paths.state_dir().glob("certificates/*/*.json"):
    read_certificate(path)
"""


def fill(home, numbers):
    certificate = captured("torch")
    certificate.image.name, digest = "@NAME", certificate.image.config_digest
    text = certificate.model_dump_json(by_alias=True, indent=1)
    for number in numbers:
        name = f"sm90-{certificate.created:%Y%m%dT%H%M%S.%fZ}-certified.json"
        (path := home / f"state/certificates/{number:064x}/{name}").parent.mkdir(parents=True)
        own = text.replace(digest[7:], f"{number:064x}")
        path.write_text(own.replace("@NAME", f"team{number}-torch2.11.0-cuda13.0-cudnn9-py3.12"))
        (entry,) = read_ledger(f"sha256:{number:064x}").entries
        store_publication(entry, f"registry.example.com/cuda@sha256:{number:064x}", ["tag"], [])


def measured(*arguments):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, cpu_seconds = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s, {cpu_seconds:.1f} s of CPU, {usage.ru_maxrss >> 10} MB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["IMAGESMITH_HOME"], home = folder, Path(folder)
        for numbers in (range(1000), range(1000, 10000)):
            fill(home, numbers)
            print(f"{numbers.stop:,} certificates")
            print("  baseline:", measured("-c", BASELINE))
            print("  list:", measured("-m", "imagesmith", "list"))
            print("  report:", measured("-m", "imagesmith", "report", "--out", home / "out"))
            sizes = {path.name: path.stat().st_size / 1e6 for path in (home / "out").rglob("*.*")}
            print(f"  its first page: {sizes['index.html']:.2f} MB of {sum(sizes.values()):.1f} MB")
