"""Usage: python -m benchmarks.build [--push] [--sides NAME,...] [--work one,matrix] [--keep DIR]

Builds torch images with imagesmith, and with hand-written Dockerfiles through `docker buildx bake`.
Each side gets a new Docker daemon that holds only the same base, and the same package versions.
It needs root, dockerd, docker-registry and 40 GB of disk, and takes 20 minutes; 30 with --push.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.daemon import bytes_pushed, disk_used, docker, fresh_daemon
from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.builder.base_image import default_base
from imagesmith.engine.connect import connect
from imagesmith.model.progress import Progress

TORCH, PYTHONS, ARCHS = "2.11.0", ["3.11", "3.12", "3.13"], [80, 86, 90]
BASE = "benchmark-base"
SECRETS = "--mount=type=secret,id=network --mount=type=secret,id=ca"
SETTINGS = (
    ". /run/secrets/network && export http_proxy https_proxy no_proxy PIP_INDEX_URL=$INDEX_URL"
    " UV_DEFAULT_INDEX=$INDEX_URL PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca"
)
CONVENTIONAL = {
    "pip": "python{0} -m pip install --no-cache-dir -r /requirements.txt",
    "uv": "python{0} -m pip install --no-cache-dir uv && python{0} -m uv pip install --system"
    " --no-cache --compile-bytecode -r /requirements.txt",
}


def timed(*command: object, **env: str) -> tuple[float, str]:
    os.sync()  # so that no side pays for the writes of the one before
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=os.environ | env, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - began, done.stdout


def imagesmith(*arguments: object, **env: str) -> tuple[float, dict]:
    seconds, printed = timed(sys.executable, "-m", "imagesmith", *arguments, "--json", **env)
    return seconds, json.loads(printed)


def write_matrix(folder: Path, pythons: list[str], archs: list[int], **more: object) -> Path:
    keys = {"frameworks": {"torch": TORCH}, "python": pythons, "arch": archs, **more}
    (folder / "bench.yaml").write_text(json.dumps(keys))
    return folder / "bench.yaml"


def secrets(folder: Path) -> list[str]:
    network = Network.from_host()
    (folder / "network").write_text(network.as_shell())
    return [f"id=network,src={folder}/network", f"id=ca,src={network.trusted()}"]


def make_base(folder: Path) -> None:
    """Debian with g++ and three Pythons, like the python images; and the lock for both sides."""
    with fresh_daemon(folder / "daemon"):
        network = Network.from_host()
        debian = default_base(connect("docker", network, Progress()), network, Progress()).name
        build = ["build", "--quiet", "--network=host", *(f"--secret={s}" for s in secrets(folder))]
        matrix = write_matrix(folder, PYTHONS, [80])
        cells = imagesmith("render", "--matrix", matrix, "--out", folder / "rendered")[1]["cells"]
        lines = [f"FROM {debian}"]
        lines += [
            f"RUN {SECRETS} --mount=source=scripts,target=/s sh /s/install-debs ca-certificates g++"
        ]
        for python, cell in zip(PYTHONS, cells, strict=True):
            stage = ["--build-arg", f"BASE={debian}", "--target=python", cell["folder"]]
            docker(*build, f"--tag=python{python}", *stage)
            lines += [
                f"COPY --from=python{python} /out/opt/python /opt/{python}",
                f"RUN /opt/{python}/bin/python -m ensurepip"
                f" && ln -s /opt/{python}/bin/python{python} /usr/local/bin/",
            ]
        (folder / "Dockerfile").write_text("\n".join(lines))
        docker(*build, f"--tag={BASE}", f"--file={folder}/Dockerfile", cells[0]["folder"])
        imagesmith("lock", "--matrix", write_matrix(folder, PYTHONS, [80], base=BASE))
        (folder / "bench.lock").rename(folder / "first.lock")
        docker("save", "--output", folder / "base.tar", BASE)


def conventional(
    side: str, folder: Path, pythons: list[str], extra: str = ""
) -> tuple[float, list[str]]:
    stacks, targets = json.loads((folder / "first.lock").read_text())["stacks"], {}
    for python in pythons:
        (stack,) = (stack for name, stack in stacks.items() if name.endswith(f"py{python}"))
        pins = [f"{p['name']}=={p['version']}" for p in stack["packages"]]
        (context := folder / f"{side}{python}").mkdir(exist_ok=True)
        (context / "requirements.txt").write_text("\n".join([*pins, extra]))
        (context / "Dockerfile").write_text(
            f"FROM {BASE}\nCOPY requirements.txt /\n"
            f"RUN {SECRETS} {SETTINGS} && {CONVENTIONAL[side].format(python)}\n"
        )
        targets[f"py{python[2:]}"] = {
            "context": str(context),
            "tags": [f"{side}:{python}"],
            "secret": secrets(folder),
            "network": "host",
        }
    (folder / "bake.json").write_text(json.dumps({"target": targets}))
    prefix = conda.install("buildx", ["docker-buildx"], Network.from_host())
    buildx = next(path for path in prefix.rglob("docker-buildx") if os.access(path, os.X_OK))
    command = [buildx, "bake", "--allow=network.host", "--allow=fs=*", f"--file={folder}/bake.json"]
    env = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDX_CONFIG": str(folder / "buildx")}
    return timed(*command, *targets, **env)[0], [f"{side}:{python}" for python in pythons]


def ours(
    folder: Path, pythons: list[str], archs: list[int], extra: str = "", **env: str
) -> tuple[float, list[str]]:
    """The whole command, so with the scan and the import of torch in each image."""
    matrix = write_matrix(folder, pythons, archs, base=BASE, pip=[extra] if extra else [])
    home = {"IMAGESMITH_HOME": str(folder / "daemon/home")}
    seconds, fields = imagesmith("build", "--matrix", matrix, "--engine=docker", **home, **env)
    return seconds, [result["image"] for result in fields["results"]]


def measure(side: str, work: str, folder: Path, push: bool) -> None:
    pythons, archs = (PYTHONS, ARCHS) if work == "matrix" else (PYTHONS[1:2], ARCHS[:1])

    def build(extra: str = "", **env: str) -> tuple[float, list[str]]:
        if side == "imagesmith":
            return ours(folder, pythons, archs, extra, **env)
        return conventional(side, folder, pythons, extra)

    def show(what: str, figure: str) -> None:
        print(f"{work:7} {side:11} {what:22} {figure}", flush=True)

    (folder / "bench.lock").write_bytes((folder / "first.lock").read_bytes())
    with fresh_daemon(folder / "daemon") as store:
        docker("load", "--input", folder / "base.tar")
        before = disk_used(store)
        seconds, images = build()
        show("cold", f"{seconds:.1f} s")
        if side == "imagesmith":
            tagged = docker("inspect", "--format={{.Metadata.LastTagTime.UnixMilli}}", *images)
            after = time.time() - max(map(int, tagged.split())) / 1000
            show("until the last tag", f"{seconds - after:.1f} s")
        show("image", f"{int(docker('inspect', '--format={{.Size}}', images[0])) / 1e9:.3f} GB")
        show(
            "disk, with caches",
            f"{(disk_used(store, folder / 'daemon/home') - before) / 1e9:.2f} GB",
        )
        if work == "matrix":
            if push and side != "uv":  # its layers hold the same as pip's
                show("pushed", f"{bytes_pushed(images, folder) / 1e9:.2f} GB")
            nowhere = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9")
            show("again, no network", f"{sorted(build(**nowhere)[0] for _ in range(3))[1]:.2f} s")
            if side != "pip":  # it would start from nothing, as uv does
                show("one package added", f"{build('humanize==4.12.3')[0]:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("--push", action="store_true", help="also push to a local registry")
    parser.add_argument("--sides", default="pip,uv,imagesmith")
    parser.add_argument("--work", default="one,matrix")
    parser.add_argument("--keep", type=Path, help="keep the base and the lock here, for next time")
    options = parser.parse_args()
    os.environ |= {"DOCKER_BUILDKIT": "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        os.environ["IMAGESMITH_HOME"] = str(folder / "home")
        if not (folder / "base.tar").exists():
            make_base(folder)
        for work in options.work.split(","):
            for side in options.sides.split(","):
                measure(side, work, folder, options.push)


if __name__ == "__main__":
    main()
