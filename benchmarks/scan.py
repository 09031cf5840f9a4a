"""Times `imagesmith scan` beside its baselines, as whole processes.

Usage: benchmarks/scan.py libraries SITE_PACKAGES CUOBJDUMP
       benchmarks/scan.py image IMAGE

SITE_PACKAGES has torch with its CUDA libraries; the counts are compared with cuobjdump's too.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

SCAN = [sys.executable, "-m", "imagesmith", "scan", "--arch", "90", "--json"]
LIBRARIES = ("torch/lib/*.so", "nvidia/**/libcublas*.so*", "nvidia/**/libcudnn*.so*")


def run(command, keep_output=True):
    """Seconds, peak resident megabytes and stdout."""
    with tempfile.TemporaryFile() if keep_output else Path(os.devnull).open("w+b") as output:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - began
        output.seek(0)
        return seconds, usage.ru_maxrss / 1024, output.read().decode()


def libraries(site, cuobjdump):
    files = [path for pattern in LIBRARIES for path in Path(site).glob(pattern)]
    if not files:
        sys.exit(f"{site} has no libraries of torch. Give a site-packages folder that holds it.")
    with tempfile.TemporaryDirectory() as folder:
        for path in files:
            Path(folder, path.name).symlink_to(path.absolute())
        run([*SCAN, folder])  # both sides start with the files in memory
        ours, theirs = [], []
        for _ in range(3):
            seconds, _, report = run([*SCAN, folder])
            listed = {path.name: run([cuobjdump, "-lelf", "-lptx", path]) for path in files}
            ours.append(seconds)
            theirs.append(sum(result[0] for result in listed.values()))

    found = {file["path"]: file for file in json.loads(report)["files"]}
    for name, (_, _, listing) in listed.items():
        counts = Counter()
        for kind, suffix in (("sass", "cubin"), ("ptx", "ptx")):
            for target, count in found.get(name, {}).get(kind, {}).items():
                counts[target.rstrip("f"), suffix] += count
        if counts != Counter(re.findall(r"sm_(\d+a?)f?\.(cubin|ptx)$", listing, re.MULTILINE)):
            sys.exit(f"The counts for {name} differ from cuobjdump's.")
    size = sum(path.stat().st_size for path in files) / 1e9
    print(f"{len(files)} libraries, {size:.1f} GB; every count equals cuobjdump's")
    print(f"cuobjdump {median(theirs):.1f} s, imagesmith {median(ours):.2f} s", end=": ")
    print(f"{median(theirs) / median(ours):.1f} times as fast (medians of 3)")


def image(name):
    if subprocess.run(["docker", "image", "inspect", name], stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"Docker does not show {name}. Build or pull it first.")
    saved = run(["docker", "save", name], keep_output=False)[0]
    print(f"docker save: {saved:.1f} s")
    # Root reads layers in place. Any other user gets them as a stream, and so does this stand-in.
    as_user = "import os, runpy; os.geteuid = lambda: 1000; runpy.run_module('imagesmith')"
    ways = {"streamed": [sys.executable, "-c", as_user, *SCAN[3:]], "as this user": SCAN}
    for way, scan in ways.items():
        with tempfile.TemporaryDirectory() as home:
            os.environ["IMAGESMITH_HOME"] = home
            seconds, memory, report = run([*scan, "--engine", "docker", name])
            again = median(run([*scan, "--engine", "docker", name])[0] for _ in range(5))
        print(f"{way}: {json.loads(report)['verdict']} in {seconds:.1f} s", end=", ")
        print(f"{seconds / saved:.2f} times as long, {memory:.0f} MB; again in {again:.2f} s")


if __name__ == "__main__":
    modes = {("libraries", 4): libraries, ("image", 3): image}
    if mode := modes.get(("".join(sys.argv[1:2]), len(sys.argv))):
        mode(*sys.argv[2:])
    else:
        sys.exit(__doc__)
