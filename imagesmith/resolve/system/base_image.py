"""Gets hold of the base image, and looks inside it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from imagesmith._util import disk_cache
from imagesmith._util.addresses import masked
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.compat import forward
from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import required_cuda
from imagesmith.engine.interface import Engine, EngineError, Sandbox
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.platform import AMD64, Platform, host_platform
from imagesmith.model.progress import Progress
from imagesmith.model.versions import numbers, series
from imagesmith.oci.image import Image
from imagesmith.plan.base_image import MOUNTED_DRIVER, BaseImage, BasePython, assume_base
from imagesmith.resolve.system.debian import has_own_base, make_debian, own_base

_END = "end of facts"


def default_base(
    engine: Engine, network: Network, progress: Progress, platform: Platform = AMD64
) -> BaseImage:
    """Gets Debian's slim image into the engine. If that cannot be pulled, makes a Debian here."""
    base = assume_base(None, platform)
    local_name = own_base(platform)
    if engine.image(base.name):
        return base
    if has_own_base(engine, platform):
        progress.notice(f"{base.name} is not here. Using {local_name}, made earlier.")
        return replace(base, name=local_name)
    try:
        progress.stage("base", f"pulling {base.name}")
        engine.pull(base.name, str(platform))
    except EngineError:
        progress.notice(
            f"{base.name} could not be pulled. Making a minimal Debian, {local_name}, "
            f"from {masked(network.apt_mirror)}."
        )
        progress.stage("base", f"making {local_name}")
        make_debian(engine, network, platform)
        base = replace(base, name=local_name)
    progress.done("base", "ready")
    return base


def require_platform(engine: Engine, platform: Platform) -> None:
    """Raises an error if the engine is on this host, and cannot run the platform's programs.

    A foreign platform needs an emulator that is registered with the kernel.
    """
    if platform == host_platform() or not engine.storage():
        return
    if not any(Path("/proc/sys/fs/binfmt_misc").glob(f"*{platform.machine}*")):
        raise HostError(
            f"This host cannot run {platform} programs.",
            "Build on such a host, or install qemu-user-static. `imagesmith render` needs neither.",
            "platform-unsupported",
        )


def find_image(
    engine: Engine,
    name: str,
    progress: Progress,
    offline: bool = False,
    platform: Platform | None = None,
) -> Image:
    """Returns the engine's image with this name, and pulls it first if needed and allowed."""
    image = engine.image(name)
    if image is None and not offline:
        progress.notice(f"Pulling {name}.")
        try:
            engine.pull(name, str(platform) if platform else None)
        except EngineError as error:
            message = f"The engine, {engine.name}, has no image {name}. {error}"
            raise HostError(message, "Check the name, and your access to its registry.") from error
        image = engine.image(name)
    if image is None:
        raise InputError(
            f"The engine, {engine.name}, has no image {name}, and an offline build pulls nothing.",
            "Load it first, with `docker load` or `podman load`.",
        )
    return image if offline else engine.completed(image)


def look_inside(engine: Engine, name: str, image: Image, platform: Platform) -> BaseImage:
    """Describes a base by running a script in a container of it. The output is cached."""
    if image.platform != str(platform):
        raise InputError(f"The base {name} is for {image.platform}.", f"Use one for {platform}.")
    require_platform(engine, platform)
    script = Path(__file__).with_name("probe_base.sh").read_text()
    key = f"bases/{sha256((image.id + script).encode()).hexdigest()}"
    printed = (disk_cache.load(key) or b"").decode()
    if not printed:
        printed = _run_probe(engine, name, image, script)
        disk_cache.store(key, printed.encode())
    return replace(read_base(name, printed, image.env, image.user), platform=platform)


def _run_probe(engine: Engine, name: str, image: Image, script: str) -> str:
    """Runs the probing script in the image, and returns what it printed."""
    printed, errors = engine.output_of(Sandbox(image.id, ["/bin/sh", "-c", script]))
    if _END not in printed:
        engine.image(image.id)  # raises if it is the engine that has gone
        raise InputError(
            f"The base {name} runs no shell script: {last_lines(errors, 2)}",
            "Use another base.",
        )
    return printed


def read_base(name: str, printed: str, env: Mapping[str, str], user: str) -> BaseImage:
    """Describes a base from what probe_base.sh printed in it, and from its variables and user."""
    facts = _parse_probe(printed)
    if not facts.get("glibc"):
        raise InputError(
            f"The base {name} has no glibc, which CUDA needs.",
            "Use a base such as Debian or Ubuntu, not Alpine.",
        )
    libraries = _cuda_libraries(facts.get("library", []))
    compat_driver = None
    if "cuda-compat" in facts:
        compat_driver = forward.of_base(required_cuda(env), forward.branches_of(env))
    commands = frozenset(facts.get("command", []))
    library_path = env.get("LD_LIBRARY_PATH", "")
    return BaseImage(
        name,
        glibc=facts["glibc"][0],
        gcc=_gcc(facts),
        user=user,
        commands=commands,
        has_apt="apt-get" in commands,
        pythons=_pythons(facts.get("python", [])),
        cuda=_toolkit(libraries, env),
        has_cuda_headers="cuda-headers" in facts,
        libraries=libraries,
        sets_library_path=bool(library_path),
        lacks_mounted_driver=bool(library_path) and MOUNTED_DRIVER not in library_path.split(":"),
        required_cuda=required_cuda(env),
        compat_driver=compat_driver,
    )


def _parse_probe(printed: str) -> dict[str, list[str]]:
    """Groups the probe's lines, each a key and an optional value, by their key."""
    facts: dict[str, list[str]] = {}
    for line in printed.splitlines():
        key, _, value = line.partition(" ")
        values = facts.setdefault(key, [])
        if value:
            values.append(value)
    return facts


def _pythons(lines: Sequence[str]) -> dict[str, BasePython]:
    """Returns the first Python of each series, such as 3.12, from the probe's `python` lines."""
    pythons: dict[str, BasePython] = {}
    for line in lines:
        version, has_headers, has_pip, path = line.split(" ", 3)
        python = BasePython(path, version, has_headers == "True", has_pip == "True")
        pythons.setdefault(series(version), python)
    return pythons


def _cuda_libraries(paths: Sequence[str]) -> dict[str, str]:
    """Returns the version of each of NVIDIA's libraries among the paths, by name (libcufft)."""
    known = {row["file"] for row in table("libraries").values()}
    libraries = {}
    for path in paths:
        match = re.search(r"/(\w+)\.so\.([\d.]+)$", path)
        if match and match[1] in known:
            libraries[match[1]] = match[2]
    return libraries


def _toolkit(libraries: Mapping[str, str], env: Mapping[str, str]) -> str | None:
    """Returns the base's CUDA, such as 12.8, or None if it has no runtime of a known version."""
    if "libcudart" not in libraries:
        return None
    cuda = series(env.get("CUDA_VERSION") or libraries["libcudart"])
    return cuda if "." in cuda else None


def _gcc(facts: Mapping[str, list[str]]) -> int | None:
    """Returns the major version of the installed GCC, or of the GCC that apt would install."""
    for version in facts.get("gcc", []):
        if numbers(version):
            return numbers(version)[0]
    return assume_base("".join(facts.get("system", []))).gcc
