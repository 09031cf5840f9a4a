"""Writes the files in which a build gets the user's secrets, and the host's mirrors and CA."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith._util.secret_traces import masks_of
from imagesmith.engine.build_job import BuildJob

SECRET_MOUNTS = "--mount=type=secret,id=network --mount=type=secret,id=ca"


def build_secrets(
    folder: Path, network: Network, shared: Sequence[str] = (), host_wheels: str = ""
) -> dict[str, Path]:
    """Writes the network's settings into `folder`, and returns each secret's file by its id.

    `folder` must be closed to other users. `shared` are the wheels to keep in the build cache.
    `host_wheels` is the address at which this host serves the wheels that it has already.
    """
    path = folder / "network"
    of_wheels = f"SHARED_WHEELS={shlex.quote(' '.join(shared))}\nHOST_WHEELS={host_wheels}\n"
    path.write_text(network.as_shell() + of_wheels)
    secrets = {"network": path}
    if trusted := network.trusted():
        secrets["ca"] = trusted
    if network.proxies:  # for the user's commands, which get no mirror's login
        secrets["proxies"] = folder / "proxies"
        pairs = [f"{name}={value}\0" for name, value in network.proxies.items()]
        secrets["proxies"].write_text("".join(pairs))
    return secrets


def with_users_secrets(job: BuildJob, folder: Path, values: Mapping[str, bytes]) -> BuildJob:
    """Writes the user's secrets into `folder`, and returns the job with them.

    They take the place of any of ours with the same id, and are hidden in the build's output.
    """
    secrets = dict(job.secrets)
    for number, (name, value) in enumerate(values.items()):
        secrets[name] = folder / f"secret-{number}"
        secrets[name].touch(0o600)
        secrets[name].write_bytes(value)
    return replace(job, secrets=secrets, masks=masks_of(list(values.values())))
