"""What an expert would write by hand: uv in a Dockerfile, with BuildKit pushing zstd."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from imagesmith._util import conda
from imagesmith._util.network import Network

SECRETS = "--mount=type=secret,id=network --mount=type=secret,id=ca"
SETTINGS = (
    ". /run/secrets/network && export http_proxy https_proxy no_proxy"
    " UV_DEFAULT_INDEX=$INDEX_URL SSL_CERT_FILE=/run/secrets/ca"
)
TOOLS = "--mount=source=tools,target=/tools"
APT = (
    "RUN apt-get update -o Acquire::Languages=none; apt-get install -y --no-install-recommends"
    " -o Dpkg::Options::=--force-unsafe-io {names} && rm -rf /var/lib/apt/lists/*"
)
CONDA = (
    f"RUN {SECRETS} {TOOLS} --mount=source=python.txt,target=/python.txt {SETTINGS}"
    " && /tools/micromamba create -qy -r /tmp/root -p /opt/python -f /python.txt"
    " --ssl-verify /run/secrets/ca && rm -rf /tmp/root"
)
UV = "/tools/uv pip install --system --break-system-packages --no-deps --compile-bytecode"
PUSH = "type=image,push=true,unpack=false,compression=zstd,oci-mediatypes=true"


@dataclass(frozen=True)
class Baseline:
    """Writes a Dockerfile for each Python, with the versions that imagesmith has locked."""

    folder: Path
    buildx: Path
    base: str
    wheels_url: str | None  # a wheelhouse is served, since BuildKit is slow to copy a context
    uses_cache_mount: bool = False  # it speeds up a rebuild, and slows down a cold build

    def command(self, lock: Path, pythons: list[str], repository: str | None) -> list[str]:
        """Returns the command that builds the images, and pushes them if there is a repository."""
        network = Network.from_host()
        (self.folder / "network").write_text(network.as_shell())
        secrets = [f"id=network,src={self.folder}/network", f"id=ca,src={network.trusted()}"]
        targets = {}
        for python in pythons:
            context = self._write_context(json.loads(lock.read_text()), python, network)
            targets[f"py{python[2:]}"] = {
                "context": str(context),
                "tags": [f"{repository or 'baseline'}:{python}"],
                "secret": secrets,
                "network": "host",
                "output": [PUSH if repository else "type=docker"],
                "attest": ["type=provenance,disabled=true"],
            }
        bake_file = self.folder / "bake.json"
        bake_file.write_text(json.dumps({"target": targets}))
        allowed = ["--allow=network.host", "--allow=fs=*"]
        return [str(self.buildx), "bake", *allowed, f"--file={bake_file}", *targets]

    def _write_context(self, locked: dict, python: str, network: Network) -> Path:
        """Writes the build context for one Python, and returns its folder."""
        context = self.folder / f"context{python}"
        (context / "tools").mkdir(parents=True, exist_ok=True)
        shutil.copy2(find_uv_bin(), context / "tools")
        shutil.copy2(self.folder / "serve.py", context)
        (stack,) = (stack for name, stack in locked["stacks"].items() if f"py{python}" in name)
        pins = [f"{package['name']}=={package['version']}" for package in stack["packages"]]
        (context / "requirements.txt").write_text("\n".join(pins))

        lines = [f"FROM {self.base}"]
        if apt_key := max(locked.get("apt", {}), key=len, default=None):
            lines.append(APT.format(names=apt_key.rpartition(": ")[2]))
        if environment := locked.get("conda", {}).get(f"python{python}"):
            _write_conda_list(context, environment["packages"], network)
            lines += [CONDA, "ENV PATH=/opt/python/bin:$PATH"]
        lines += ["COPY requirements.txt /", self._install_line(python), "COPY serve.py /app/"]
        (context / "Dockerfile").write_text("\n".join(lines))
        return context

    def _install_line(self, python: str) -> str:
        """Returns the instruction in which uv installs the packages."""
        mounts = f"{SECRETS} {TOOLS}"
        flags = f"--python python{python} -r /requirements.txt"
        if self.uses_cache_mount:
            mounts += " --mount=type=cache,target=/root/.cache/uv"
            flags += " --link-mode copy"
        else:
            flags += " --no-cache"
        if self.wheels_url:
            flags += f" --no-index --find-links {self.wheels_url}"
        return f"RUN {mounts} {SETTINGS} && {UV} {flags}"


def _write_conda_list(context: Path, packages: list[dict], network: Network) -> None:
    """Puts micromamba in the context, with the list of conda packages that it is to install."""
    mamba = conda.install("micromamba", ["micromamba 2.*"], network) / "bin/micromamba"
    shutil.copy2(mamba, context / "tools")
    lines = ["@EXPLICIT"]
    for package in packages:
        lines.append(f"{network.conda_channel}/{package['subdir']}/{package['name']}")
    (context / "python.txt").write_text("\n".join(lines))
