"""Builds the watcher's files for a platform on first use, and keeps them as one zip archive."""

import hashlib
import io
import json
import re
import shutil
import subprocess
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from imagesmith._util import conda, paths, scratch
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.compat.tables import bundled
from imagesmith.model.errors import HostError, ImagesmithError
from imagesmith.model.platform import Platform, host_platform

SOURCES = Path(__file__).with_name("native")
_GLIBC = "2.17"
_LIBRARY = ("-shared", "-fPIC")
# Each program: its libc, its sources and more flags.
_PROGRAMS = {
    "watch": (f"gnu.{_GLIBC}", "main job events process gpu workload report rows", ()),
    "inject.so": (
        f"gnu.{_GLIBC}",
        "inject rows stack code failures timing memory ending",
        (*_LIBRARY, "-fvisibility=hidden"),
    ),
    "libutil.so.1": (f"gnu.{_GLIBC}", "empty", (*_LIBRARY, "-Wl,-soname,libutil.so.1")),
    "unpack": ("musl", "unpack", ("-static",)),
}


@cache
def watcher_hash() -> str:
    """Returns a hash of the watcher's C sources, its compiler flags and its pinned parts."""
    digest = hashlib.sha256(json.dumps([bundled("watcher"), _PROGRAMS]).encode())
    for path in sorted(SOURCES.glob("*.[ch]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def cupti_files() -> dict[str, str]:
    """Returns the pinned requirement of each CUPTI library, by its file name in the watcher."""
    pins = bundled("watcher")["cupti"]
    return {f"libcupti-{pin.partition('==')[2]}.so": pin for pin in pins}


def archive_name(platform: Platform) -> str:
    """Returns the file name of the watcher's archive for this release and platform."""
    return f"imagesmith-watcher-{watcher_hash()[:12]}-{platform.machine}.zip"


def watcher_files(
    platform: Platform, wheelhouse: Path | None, report: Callable[[str], None]
) -> dict[str, bytes]:
    """Returns the content of each of the watcher's files by name. They are built if need be."""
    path = watcher_archive(platform, wheelhouse, report)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def watcher_archive(
    platform: Platform, wheelhouse: Path | None, report: Callable[[str], None]
) -> Path:
    """Returns the path of the watcher's archive in the cache.

    If the cache lacks it, it is copied from the wheelhouse, or built if there is no wheelhouse.
    """
    from filelock import FileLock  # slow to import

    path = paths.cache_dir() / "fetched/watcher" / archive_name(platform)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if _is_intact(path):
            return path
        if wheelhouse is None:
            paths.write_atomically(path, _build_archive(platform, report))
        elif _is_intact(wheelhouse / path.name):
            paths.write_atomically(path, (wheelhouse / path.name).read_bytes())
        else:
            message = f"The wheelhouse lacks the watcher, {path.name}, or it is damaged."
            remedy = "Run this release's `imagesmith wheelhouse` on a host with a network."
            raise HostError(message, remedy, "no-watcher")
    return path


def _is_intact(path: Path) -> bool:
    """Returns True if the file is an undamaged zip archive that holds the watcher."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None and "watch" in archive.namelist()
    except Exception:  # each part of a damaged archive has an error of its own
        return False


def _build_archive(platform: Platform, report: Callable[[str], None]) -> bytes:
    """Downloads the watcher's libraries, compiles its programs, and returns all as a zip file."""
    buffer = io.BytesIO()
    network = Network.from_host()
    with (
        scratch.scratch_dir() as name,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        work = Path(name)
        try:
            report("fetching the watcher's parts: 150 MB, once")
            _add_libraries(archive, platform, work, network)
            compiler = bundled("watcher")["compiler"]
            compiler_wheel = _download_wheel(compiler, host_platform(), work, network)
            shutil.unpack_archive(compiler_wheel, work, "zip")
        except ImagesmithError as error:
            message = f"Could not fetch the parts of the watcher. {error}"
            remedy = (
                "With no network, pass --wheelhouse a folder that `imagesmith wheelhouse` has "
                "filled."
            )
            raise HostError(message, remedy, "no-watcher") from error
        for program in _PROGRAMS:
            report(f"compiling the watcher: {program}")
            archive.writestr(program, _compile(program, platform, work))
    return buffer.getvalue()


def _add_libraries(
    archive: zipfile.ZipFile, platform: Platform, work: Path, network: Network
) -> None:
    """Downloads each version of CUPTI, and libgcc, into `work`, and adds them to the archive."""
    for file, pin in cupti_files().items():
        with zipfile.ZipFile(_download_wheel(pin, platform, work, network)) as wheel:
            (member,) = [name for name in wheel.namelist() if re.search(r"/libcupti\.so\.", name)]
            archive.writestr(file, wheel.read(member))
    libgcc = conda.unpack(bundled("watcher")["libgcc"], _GLIBC, platform, work / "libgcc", network)
    archive.writestr("libgcc_s.so.1", (libgcc / "lib/libgcc_s.so.1").read_bytes())


def _download_wheel(pin: str, platform: Platform, folder: Path, network: Network) -> Path:
    """Downloads the wheel of a pinned requirement into `folder`, and returns its path."""
    from imagesmith.resolve.fetch import download  # these are slow to import
    from imagesmith.resolve.uv import Target, resolve

    target = Target("3.12", "2.28", platform=platform, dependencies=False)
    (package,) = resolve([pin], target, network)
    url, file = next(iter(package.files.items()))
    download(url, folder / file.name, file.sha256, network)
    return folder / file.name


def _compile(program: str, platform: Platform, work: Path) -> bytes:
    """Compiles one of the watcher's programs with the Zig in `work`, and returns its bytes."""
    libc, sources, flags = _PROGRAMS[program]
    zig = work / "ziglang/zig"
    zig.chmod(0o755)
    command = [str(zig), "cc", "-target", f"{platform.machine}-linux-{libc}", "-std=gnu11", "-O2"]
    command += ["-s", *flags, "-o", str(work / program)]
    command += [f"{name}.c" for name in sources.split()]
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(work / "cache"))
    process = subprocess.run(command, cwd=SOURCES, env=caches, capture_output=True, text=True)
    if process.returncode:
        message = f"Could not compile the watcher: {last_lines(process.stderr, 3)}"
        raise HostError(
            message, "Check that the cache's folder has room, and may run programs.", "no-watcher"
        )
    return (work / program).read_bytes()
