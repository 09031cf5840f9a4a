"""Logins and private CAs for a registry, from where Docker and Podman keep them."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imagesmith._util.network import Network
from imagesmith.model.errors import HostError
from imagesmith.oci.reference import DOCKER_HUB, DOCKER_HUB_NAMES

_CA_FOLDERS = (
    "/etc/docker/certs.d",
    "/etc/containers/certs.d",
    "~/.config/docker/certs.d",
    "~/.config/containers/certs.d",
)


@dataclass(frozen=True, repr=False)
class Login:
    user: str = ""
    password: str = ""
    identity_token: str = ""


def login_for(host: str, repository: str = "") -> Login:
    """From Docker's config or its helpers, or else from `podman login`."""
    from docker import auth, credentials, errors

    host = DOCKER_HUB if host in DOCKER_HUB_NAMES else host
    try:
        found = auth.load_config().resolve_authconfig(host)
        for path in _podman_files():
            if not found and os.access(path, os.R_OK):
                found = _podman_entry(auth.load_config(path), host, repository)
    except (errors.DockerException, credentials.StoreError, ValueError) as error:
        raise HostError(
            f"Could not get Docker's credentials for {host}: {error}", "Run `docker login` again."
        ) from error
    lower = {key.lower(): value or "" for key, value in (found or {}).items()}
    return Login(*(lower.get(key, "") for key in ("username", "password", "identitytoken")))


def _podman_files() -> list[str]:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    first = os.environ.get("REGISTRY_AUTH_FILE") or (
        f"{runtime}/containers/auth.json" if runtime else f"/run/containers/{os.getuid()}/auth.json"
    )
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return [first, f"{settings}/containers/auth.json"]


def _podman_entry(config: Any, host: str, repository: str) -> Any:
    """A login may be for a namespace. The longest that fits counts, and no other may be sent."""
    namespaces = [key for key in config.auths if "/" in key and "://" not in key]
    entries = {key: config.auths.pop(key) for key in namespaces}
    fitting = [key for key in namespaces if f"{host}/{repository}/".startswith(f"{key}/")]
    if fitting and host not in config.cred_helpers:
        return entries[max(fitting, key=len)]
    return config.resolve_authconfig(host)


def trusting(network: Network, host: str) -> Network:
    """With the CAs that the engines have been given for this host."""
    found = []
    for folder in _CA_FOLDERS:
        with suppress(OSError, RuntimeError, UnicodeDecodeError):
            found += [path.read_text() for path in Path(folder, host).expanduser().glob("*.crt")]
    return replace(network, certificates=(*network.certificates, *found))
