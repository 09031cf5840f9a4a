"""Reads a registry's login and private CAs from where Docker and Podman keep them."""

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
    """The credentials for a registry. It has no repr, which keeps them out of logs."""

    user: str = ""
    password: str = ""
    identity_token: str = ""


def login_for(host: str, repository: str = "") -> Login:
    """Returns the user's login for a registry, or an empty login if there is none.

    Docker's config and its credential helpers come first, and then the files of `podman login`.
    """
    from docker import auth, credentials, errors

    if host in DOCKER_HUB_NAMES:
        host = DOCKER_HUB
    try:
        entry = auth.load_config().resolve_authconfig(host)
        for path in _podman_auth_files():
            if not entry and os.access(path, os.R_OK):
                entry = _podman_entry(auth.load_config(path), host, repository)
    except (errors.DockerException, credentials.StoreError, ValueError) as error:
        raise HostError(
            f"Could not get Docker's credentials for {host}: {error}", "Run `docker login` again."
        ) from error
    if not entry:
        return Login()
    fields = {key.lower(): value for key, value in entry.items()}
    return Login(
        user=fields.get("username") or "",
        password=fields.get("password") or "",
        identity_token=fields.get("identitytoken") or "",
    )


def _podman_auth_files() -> list[str]:
    """Lists the files in which Podman looks for logins, in its order."""
    if auth_file := os.environ.get("REGISTRY_AUTH_FILE"):
        first = auth_file
    elif runtime_folder := os.environ.get("XDG_RUNTIME_DIR"):
        first = f"{runtime_folder}/containers/auth.json"
    else:
        first = f"/run/containers/{os.getuid()}/auth.json"
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return [first, f"{settings}/containers/auth.json"]


def _podman_entry(config: Any, host: str, repository: str) -> Any:
    """Returns the entry for a repository in one of Podman's auth files, or None.

    A login may be for one namespace of a host. The longest namespace that holds the repository
    wins. The login of another namespace must never be sent, so all such entries are taken out of
    `config` before the host's own login is looked up.
    """
    fitting_entries = {}
    for key in list(config.auths):
        is_namespace = "/" in key and "://" not in key
        if is_namespace:
            entry = config.auths.pop(key)
            if f"{host}/{repository}/".startswith(f"{key}/"):
                fitting_entries[key] = entry
    if fitting_entries and host not in config.cred_helpers:
        return fitting_entries[max(fitting_entries, key=len)]
    return config.resolve_authconfig(host)


def with_engine_cas(network: Network, host: str) -> Network:
    """Returns `network`, extended with the CAs that Docker and Podman trust for this host."""
    certificates = []
    for folder in _CA_FOLDERS:
        with suppress(OSError, RuntimeError, UnicodeDecodeError):
            files = Path(folder, host).expanduser().glob("*.crt")
            certificates += [path.read_text() for path in files]
    return replace(network, certificates=(*network.certificates, *certificates))
