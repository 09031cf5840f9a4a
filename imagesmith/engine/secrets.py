"""Writes the files in which a build gets the host's mirrors, credentials and CA."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from imagesmith._util.network import Network

SECRET_MOUNTS = "--mount=type=secret,id=network --mount=type=secret,id=ca"


def build_secrets(folder: Path, network: Network, shared: Sequence[str] = ()) -> dict[str, Path]:
    """Writes the network's settings into `folder`, and returns each secret's file by its id.

    `folder` must be closed to other users. `shared` are the wheels to keep in the build cache.
    """
    path = folder / "network"
    path.write_text(f"{network.as_shell()}SHARED_WHEELS={shlex.quote(' '.join(shared))}\n")
    secrets = {"network": path}
    if trusted := network.trusted():
        secrets["ca"] = trusted
    return secrets
