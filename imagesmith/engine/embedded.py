"""A private Podman from conda-forge. Its programs, settings and images stay in the cache folder."""

import atexit
import getpass
import json
import os
import resource
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from imagesmith._util import conda, paths
from imagesmith._util.network import Network
from imagesmith.engine.interface import EngineError
from imagesmith.engine.podman import Podman

# Whatever it is told, conda-forge's Podman reads the first registries.conf of three: that in HOME,
# the host's, and its own, which would search three registries.
_REGISTRIES = "containers/registries.conf"
_ROOT_CACHES = {
    "cache/blob-info-cache-v1.sqlite": Path("/var/lib/containers"),
    "short-name-aliases.conf.lock": Path("/var/cache/containers"),
}

_RUN_FOLDERS = """\
# Podman counts on a reboot to empty its run folders.
rebooted() {
    [ -s "$run/libpod/alive" ] && read -r seen <"$run/libpod/alive" &&
        read -r now </proc/sys/kernel/random/boot_id && [ "$seen" != "$now" ]
}
if rebooted; then
    (flock 9; if rebooted; then rm -rf "${run:?}"/*; fi) 9>"$run.lock"
fi
# Without root it needs one more, which a logout takes away.
if [ "$(id -u)" != 0 ]; then
    [ -O "${XDG_RUNTIME_DIR-}" ] || export XDG_RUNTIME_DIR="$run/user"
    (umask 077 && mkdir -p "$XDG_RUNTIME_DIR/libpod/tmp")
fi"""


def launcher() -> Path:
    """Returns the path of the script that runs the embedded Podman, which users can call too."""
    return paths.cache_dir() / "engine/podman"


def require_rights(why: str = "") -> None:
    """Raises EngineError if the user is not root, and the host is not set up for rootless Podman.

    `why` starts the message. It says why no other engine is used.
    """
    if os.geteuid() == 0:
        return
    if lacking := _lacking_for_rootless():
        raise EngineError(
            f"{why}The embedded engine cannot run without root here: {'; '.join(lacking)}.",
            "Ask an administrator to fix that, or to give you access to Docker or Podman.",
        )


def embedded_podman(network: Network) -> Podman:
    """Installs the embedded Podman if it is missing, writes its settings, and connects to it."""
    _remove_root_caches_at_exit()
    prefix = conda.install("podman", ["podman >=5", "runc"], network)
    home = launcher().parent
    (home / "hooks").mkdir(parents=True, exist_ok=True)
    paths.write_atomically(home / "containers.conf", _containers_conf(prefix, home))
    paths.write_atomically(home / "storage.conf", _storage_conf(home))
    for folder in (prefix / "etc", home / "user/.config"):
        text = 'unqualified-search-registries = ["docker.io"]\n'
        paths.write_atomically(folder / _REGISTRIES, text)
    policy = home / "data/containers/policy.json"
    paths.write_atomically(policy, '{"default": [{"type": "insecureAcceptAnything"}]}\n')
    paths.write_atomically(launcher(), _launcher_script(prefix, home, policy), mode=0o755)
    return Podman(str(launcher()), name="embedded")


def _remove_root_caches_at_exit() -> None:
    """Arranges to remove the two caches that Podman keeps in fixed places when it runs as root.

    A cache is left alone if its folder was there before.
    """
    for file, top in _ROOT_CACHES.items():
        if os.geteuid() == 0 and not top.exists():
            atexit.register(_remove_cache, top / file, top)


def _remove_cache(file: Path, top: Path) -> None:
    """Deletes the file, and then its folder and `top` if these are empty. Errors are ignored."""
    with suppress(OSError):
        file.unlink()
        for folder in (file.parent, top):
            folder.rmdir()


def _launcher_script(prefix: Path, home: Path, policy: Path) -> str:
    """Returns a shell script that runs the Podman in `prefix` with the settings in `home`."""
    env = {
        "CONTAINERS_CONF": home / "containers.conf",
        "CONTAINERS_STORAGE_CONF": home / "storage.conf",
        "CONTAINERS_REGISTRIES_CONF": prefix / "etc" / _REGISTRIES,
        "TMPDIR": home / "tmp",
        "PODMAN_IGNORE_CGROUPSV1_WARNING": 1,
        "XDG_DATA_HOME": home / "data",
    }
    podman = shlex.join([str(prefix / "bin/podman"), f"--default-mounts-file={os.devnull}"])
    return "\n".join(
        [
            "#!/bin/sh",
            "# The embedded Podman of imagesmith.",
            *(f"export {name}={shlex.quote(str(value))}" for name, value in env.items()),
            f"if [ -e /etc/{_REGISTRIES} ]; then",
            '    export DOCKER_CONFIG="${DOCKER_CONFIG:-$HOME/.docker}" # the logins stay',
            f"    export HOME={shlex.quote(str(home / 'user'))}",
            "    unset CONTAINERS_REGISTRIES_CONF REGISTRIES_CONFIG_PATH",
            "fi",
            '[ -d "$TMPDIR" ] || mkdir -p "$TMPDIR"',
            f'export PATH={shlex.quote(str(prefix / "bin"))}:"$PATH"',
            f"run={shlex.quote(str(home / 'run'))}",
            _RUN_FOLDERS,
            "# No variable names the signature policy, so the commands that read it get a flag.",
            'case "${1-}" in build | create | import | load | pull | push | run | save)',
            "    verb=$1",
            "    shift",
            f'    exec {podman} "$verb" --signature-policy {shlex.quote(str(policy))} "$@"',
            "esac",
            f'exec {podman} "$@"',
            "",
        ]
    )


def _toml_string(value: object) -> str:
    """Returns the value as a quoted string for a TOML file."""
    return json.dumps(str(value), ensure_ascii=False)


def _containers_conf(prefix: Path, home: Path) -> str:
    """Returns the text of a containers.conf that uses only files in `prefix` and `home`."""
    # Podman's default limits may lie above what this process is allowed to grant.
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    ulimits = []
    for name, kind in limits.items():
        _, hard_limit = resource.getrlimit(kind)
        ulimits.append(f"{name}={hard_limit}:{hard_limit}")
    return f"""\
[containers]
default_ulimits = {json.dumps(ulimits)}
netns = "host"
seccomp_profile = {_toml_string(prefix / "share/containers/seccomp.json")}

[network]
network_config_dir = {_toml_string(home / "networks")}

[engine]
cgroup_manager = "cgroupfs"
conmon_path = [{_toml_string(prefix / "bin/conmon")}]
events_logger = "none"
helper_binaries_dir = [{_toml_string(prefix / "lib/podman")}, {_toml_string(prefix / "bin")}]
hooks_dir = [{_toml_string(home / "hooks")}]
image_copy_tmp_dir = {_toml_string(home / "tmp")}
lock_type = "file"
runtime = "runc"  # crun refuses hosts that mix cgroup versions
tmp_dir = {_toml_string(home / "run/libpod")}

[engine.runtimes]
runc = [{_toml_string(prefix / "bin/runc")}]
"""


def _storage_conf(home: Path) -> str:
    """Returns the text of a storage.conf that keeps the images in `home`."""
    return f"""\
[storage]
driver_priority = ["overlay", "vfs"]
graphroot = {_toml_string(home / "images")}
rootless_storage_path = {_toml_string(home / "images")}
runroot = {_toml_string(home / "run/storage")}
"""


def _lacking_for_rootless() -> list[str]:
    """Lists, as phrases for a message, what this host lacks to run Podman without root."""
    lacking = []
    if not (shutil.which("newuidmap") and shutil.which("newgidmap")):
        lacking.append("newuidmap and newgidmap are missing (the uidmap or shadow-utils package)")
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    for path in (Path("/etc/subuid"), Path("/etc/subgid")):
        lines = path.read_text().splitlines() if path.exists() else []
        owners = {line.partition(":")[0] for line in lines}
        if user not in owners and str(os.getuid()) not in owners:
            lacking.append(f"{path} has no range for {user}")
    return lacking
