"""Usage: python -m benchmarks.first_result llama|vllm [--runs N] [--together] [--logs DIR]
                                         [--wheelhouse DIR] [--base IMAGE]

Builds an image, and warms it on this host's GPU. Then it times `docker run` from start to exit for
the cold and the warm image in turn, and counts the files that each container compiles. The last
warm run has another user id and a read-only root. With --together, the pairs run side by side.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from imagesmith import api
from imagesmith._util.network import Network
from imagesmith.builder.warming import warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.engine.connect import connect
from imagesmith.engine.interface import Engine
from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import DRIVER_FOLDER, passthroughs
from imagesmith.model.progress import Progress
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options

PROGRAMS = Path(__file__).parents[1] / "tests/gpu/programs"
# Each program's file, and its packages.
CASES = {
    "llama": ("llama_step.py", ["torch", "transformers"]),
    "vllm": ("vllm_token.py", ["vllm"]),
}
RESTRICTED = ["--user=4321", "--read-only"]

# This count shares no code with the one in a certificate. It takes Triton's group files in place
# of its cubins, and leaves out the graphs below vLLM's folder: a hit writes some of those too.
_COMPILED = r"[.](so|o|nbc)$|/__grp__|(Inductor|torchinductor_[^/]*)/fxgraph/|/rank_[0-9_]*/model$"
_NEW_FILES = "find /tmp /root /app -type f -newer /tmp/began 2>&-"
_RUN_AND_LIST = f"""touch /tmp/began && "$@" || exit
{_NEW_FILES} | grep -E '{_COMPILED}' | sed 's/^/compiled: /'"""


@dataclass(frozen=True)
class Run:
    seconds: float
    compiled: list[str]  # the paths of the files
    output: str


def plain_run(engine: Engine, image: str, command: list[str], *flags: str) -> Run:
    """Runs a new container with no watcher, and with the driver in a folder that it never had."""
    host = find_gpus()
    gpu = next(passthroughs(host.gpus[0], ["direct"], host.driver_folder))
    words = [engine.program(), "run", "--rm", "--network=none", "--tmpfs=/tmp:exec,mode=1777"]
    words += [f"--device={device}" for device in gpu.devices]
    words += [f"-v{file}:/other/{Path(place).name}:ro" for place, file in gpu.mounts.items()]
    words += [f"-v{gpu.mounts[f'{DRIVER_FOLDER}/libcuda.so.1']}:/other/libcuda.so:ro"]
    words += ["-eLD_LIBRARY_PATH=/other", "-eTRITON_LIBCUDA_PATH=/other", *flags, image]
    words += ["sh", "-c", _RUN_AND_LIST, "sh", *command]
    began = time.monotonic()
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    seconds = time.monotonic() - began
    if done.returncode:
        raise RuntimeError(done.stdout)
    lines = done.stdout.splitlines()
    compiled = [line.removeprefix("compiled: ") for line in lines if line.startswith("compiled: ")]
    return Run(seconds, compiled, done.stdout)


def write_matrix(folder: Path, program: str, packages: list[str], **keys: object) -> Path:
    """Writes the matrix of an image whose workload is the program, and returns its path."""
    shutil.copy(PROGRAMS / program, folder)
    keys |= {"pip": packages, "copy": {program: "/app/"}, "workloads": [f"python /app/{program}"]}
    path = folder / f"{Path(program).stem}.yaml"
    path.write_text(json.dumps(keys))
    return path


def warm(engine: Engine, image: str, tag: str, wheelhouse: Path | None) -> str:
    """Warms the image as --warm does, but certifies nothing. Returns the id of the new image."""
    host = find_gpus()
    began = time.monotonic()
    certifier = Certifier(engine, ContainerRunner(engine, host), Options(wheelhouse=wheelhouse))
    warmed = warm_image(certifier, engine.image(image), tag, [host.gpus[0].arch], print)
    print(f"warmed in {time.monotonic() - began:.0f} s", *warmed.findings, flush=True)
    return warmed.image.id


def build_both(engine: Engine, arguments: argparse.Namespace) -> tuple[str, str]:
    """Returns the ids of the cold image and the warm one. Neither is certified."""
    arch = find_gpus().gpus[0].arch
    sources = {"wheelhouse": arguments.wheelhouse, "base": arguments.base}
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        matrix = write_matrix(Path(folder), *CASES[arguments.case])
        (built,) = api.build(matrix, arch=arch, no_certify=True, **sources).results
    print(f"built {built.image} in {time.monotonic() - began:.0f} s", *built.findings, flush=True)

    cold_id = engine.image(built.image).id
    return cold_id, warm(engine, cold_id, f"first-result:{arguments.case}", arguments.wheelhouse)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--wheelhouse", type=Path)
    parser.add_argument("--base")
    arguments = parser.parse_args()
    engine = connect("auto", Network.from_host(), Progress())
    cold_id, warm_id = build_both(engine, arguments)
    command = ["python", f"/app/{CASES[arguments.case][0]}"]

    def show_run(name: str, image: str, *flags: str) -> float:
        run = plain_run(engine, image, command, *flags)
        print(
            f"{name}: {run.seconds:.1f} s, {len(run.compiled)} files compiled", *flags, flush=True
        )
        if arguments.logs:
            arguments.logs.mkdir(parents=True, exist_ok=True)
            (arguments.logs / f"{arguments.case} {name}.log").write_text(run.output)
        return run.seconds

    def time_pair(number: int) -> tuple[float, float]:
        flags = RESTRICTED if number == arguments.runs else []
        cold_seconds = show_run(f"cold {number}", cold_id)
        return cold_seconds, show_run(f"warm {number}", warm_id, *flags)

    with ThreadPoolExecutor(arguments.runs if arguments.together else 1) as pool:
        pairs = list(pool.map(time_pair, range(1, arguments.runs + 1)))
    cold_seconds, warm_seconds = map(statistics.median, zip(*pairs, strict=True))
    ratio = cold_seconds / warm_seconds
    print(f"cold {cold_seconds:.1f} s, warm {warm_seconds:.1f} s, {ratio:.2f} times as fast")


if __name__ == "__main__":
    main()
