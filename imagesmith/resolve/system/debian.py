"""Makes a minimal Debian base with mmdebstrap, for hosts that reach no container registry."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from imagesmith._util import paths, scratch
from imagesmith._util.addresses import masked
from imagesmith._util.network import DEBIAN, Network
from imagesmith._util.text import last_lines
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.model.platform import AMD64, Platform

SUITE = "bookworm"
OWN_BASE = f"imagesmith-base:{SUITE}"

_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
_REMEDY = "Check IMAGESMITH_APT_MIRROR and the proxy settings, or name an image with --base."
# The image keeps nothing of this host: no mirror, credentials, resolver or name.
_CLEAN_UP = (
    f'echo "deb {DEBIAN} {SUITE} main" > "$1/etc/apt/sources.list"; '
    'rm -f "$1/etc/resolv.conf" "$1/etc/hostname" "$1/etc/apt/apt.conf.d/99mmdebstrap"; '
    # Where these are missing, an older BuildKit changes the time of /etc in every layer.
    'touch "$1/etc/resolv.conf" "$1/etc/hosts"'
)


def own_base(platform: Platform) -> str:
    """Returns the name of the Debian image that imagesmith makes for a platform."""
    if platform == AMD64:
        return OWN_BASE
    return f"{OWN_BASE}-{platform.name}"


def has_own_base(engine: Engine, platform: Platform) -> bool:
    """Returns True if the engine has the Debian image that imagesmith made for this platform."""
    image = engine.image(own_base(platform))
    return image is not None and image.platform == str(platform)


def make_debian(engine: Engine, network: Network, platform: Platform) -> None:
    """Makes a minimal Debian and imports it into the engine, unless another process just has."""
    with FileLock(paths.cache_dir() / "locks/debian"), scratch.scratch_dir() as work_dir:
        if has_own_base(engine, platform):
            return
        rootfs = Path(work_dir, "rootfs.tar")
        # Without root, mmdebstrap works as another user, who cannot read the cache folder.
        with tempfile.TemporaryDirectory(prefix="imagesmith-") as public:
            _bootstrap(rootfs, Path(public), network, platform)
        engine.import_rootfs(rootfs, own_base(platform), str(platform))


def _bootstrap(rootfs: Path, public: Path, network: Network, platform: Platform) -> None:
    """Runs mmdebstrap to write the archive `rootfs`. `public` is a folder that anyone can read."""
    env = {**os.environ, **network.proxies, "LC_ALL": "C.UTF-8"}
    program, keyring = _find_mmdebstrap(rootfs.parent, public, env)
    env["PATH"] = f"{Path(program).parent}:{env.get('PATH', os.defpath)}"  # for its filter
    command = [
        program,
        "--skip=check/qemu",  # that needs another package, and has been checked
        "--variant=minbase",
        f"--architectures={platform.name}",
        f"--keyring={keyring}",
        "--dpkgopt=path-exclude=/usr/share/man/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
    ]
    trusted = network.trusted()
    if trusted:
        copy = shutil.copyfile(trusted, public / "ca.pem")
        copy.chmod(0o644)
        command.append(f'--aptopt=Acquire::https::CaInfo "{copy}"')
    public.chmod(0o755)
    command += [f"--customize-hook={_CLEAN_UP}", SUITE, str(rootfs), "-"]
    _run(command, public, env, stdin=f"deb {network.apt_mirror} {SUITE} main\n")


def _find_mmdebstrap(folder: Path, unpacked: Path, env: Mapping[str, str]) -> tuple[str, Path]:
    """Returns the paths of mmdebstrap and of Debian's keys.

    If the host lacks either, their packages are downloaded to `folder`, and put into `unpacked`.
    """
    program, keyring = shutil.which("mmdebstrap"), Path("/", _KEYRING)
    if program and keyring.exists():
        return program, keyring
    if not shutil.which("apt-get"):
        raise HostError(
            "No base image can be pulled, and making one needs a host with apt.",
            "Load a Debian or Ubuntu image into the engine, and name it with --base.",
        )
    (folder / "lists/partial").mkdir(parents=True)
    # Private lists, and none of the host's hooks, which would clean the host's caches.
    apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    (folder / "hooks.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt += ["-c", str(folder / "hooks.conf")]
    subprocess.run([*apt, "update"], env=env, capture_output=True)  # unrelated sources may fail
    _run([*apt, "download", "mmdebstrap", "debian-archive-keyring"], folder, env)
    for package in folder.glob("*.deb"):
        _run(["dpkg-deb", "--extract", str(package), str(unpacked)], folder, env)
    if not keyring.exists():
        keyring = unpacked / _KEYRING
    return str(unpacked / "usr/bin/mmdebstrap"), keyring


def _run(command: Sequence[str], folder: Path, env: Mapping[str, str], stdin: str = "") -> None:
    """Runs one step of making the base in `folder`, and raises an error if the step fails."""
    process = subprocess.run(
        command, cwd=folder, env=env, input=stdin, capture_output=True, text=True, umask=0o022
    )
    if process.returncode:
        output = last_lines(masked(process.stderr or process.stdout))
        raise HostError(f"Could not make a Debian base image:\n{output}", _REMEDY)
