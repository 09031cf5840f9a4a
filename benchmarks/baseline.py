"""A good hand-written Dockerfile for each Python, built by BuildKit and sent by `docker push`."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from benchmarks.daemon import docker
from imagesmith._util import conda
from imagesmith._util.network import Network

SECRETS = "--mount=type=secret,id=network --mount=type=secret,id=ca"
SETTINGS = (
    ". /run/secrets/network && export http_proxy https_proxy no_proxy PIP_INDEX_URL=$INDEX_URL"
    " UV_DEFAULT_INDEX=$INDEX_URL PIP_CERT=/run/secrets/ca SSL_CERT_FILE=/run/secrets/ca"
)
INSTALL = {
    "pip": "/opt/python/bin/python -m ensurepip && /opt/python/bin/python -m pip install"
    " --no-cache-dir --no-deps -r /requirements.txt",
    "uv": "/tools/uv pip install --python /opt/python/bin/python --no-cache --no-deps"
    " --compile-bytecode -r /requirements.txt",
}
DOCKERFILE = """\
FROM {base}
RUN apt-get update; apt-get install -y --no-install-recommends ca-certificates g++ libibverbs1 \\
    ibverbs-providers && rm -rf /var/lib/apt/lists/*
RUN {secrets} --mount=source=tools,target=/tools --mount=source=python.txt,target=/python.txt \\
    {settings} && /tools/micromamba create -qy -r /tmp/root -p /opt/python -f /python.txt \\
    --ssl-verify /run/secrets/ca && rm -rf /tmp/root
COPY requirements.txt /
RUN {secrets} --mount=source=tools,target=/tools {settings} && {install}
COPY serve.py /app/
ENV PATH=/opt/python/bin:$PATH
"""


def prepare(installer: str, base: str, lock: Path, pythons: list[str], folder: Path) -> list[str]:
    """Writes the Dockerfiles for what is in the lock, and returns the command that builds them."""
    network, locked, targets = Network.from_host(), json.loads(lock.read_text()), {}
    (folder / "network").write_text(network.as_shell())
    secrets = [f"id=network,src={folder}/network", f"id=ca,src={network.trusted()}"]
    mamba = conda.install("micromamba", ["micromamba 2.*"], network) / "bin/micromamba"
    for python in pythons:
        context = folder / f"context{python}"
        (context / "tools").mkdir(parents=True, exist_ok=True)
        for tool in (mamba, find_uv_bin()):
            shutil.copy2(tool, context / "tools")
        shutil.copy2(folder / "serve.py", context)
        (stack,) = (each for name, each in locked["stacks"].items() if f"py{python}" in name)
        pins = [f"{each['name']}=={each['version']}" for each in stack["packages"]]
        (context / "requirements.txt").write_text("\n".join(pins))
        packages = locked["conda"][f"python{python}"]["packages"]
        files = [f"{network.conda_channel}/{each['subdir']}/{each['name']}" for each in packages]
        (context / "python.txt").write_text("\n".join(["@EXPLICIT", *files]))
        fields = {"secrets": SECRETS, "settings": SETTINGS, "install": INSTALL[installer]}
        (context / "Dockerfile").write_text(DOCKERFILE.format(base=base, **fields))
        targets[f"py{python[2:]}"] = {
            "context": str(context),
            "tags": [f"baseline:{python}"],
            "secret": secrets,
            "network": "host",
        }
    (folder / "bake.json").write_text(json.dumps({"target": targets}))
    prefix = conda.install("buildx", ["docker-buildx"], network)
    buildx = next(path for path in prefix.rglob("docker-buildx") if os.access(path, os.X_OK))
    os.environ |= {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDX_CONFIG": str(folder / "buildx")}
    allowed = ["--allow=network.host", "--allow=fs=*"]
    return [str(buildx), "bake", *allowed, f"--file={folder}/bake.json", *targets]


def push(pythons: list[str], repository: str) -> None:
    names = [f"{repository}:{python}" for python in pythons]
    for python, name in zip(pythons, names, strict=True):
        docker("tag", f"baseline:{python}", name)
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(partial(docker, "push"), names))
