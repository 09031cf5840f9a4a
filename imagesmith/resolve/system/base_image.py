"""Gets hold of the base image, and looks inside it."""

import re
from collections.abc import Mapping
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
from imagesmith.resolve.system.debian import make_debian, own_base

_END = "end of facts"


def default_base(
    engine: Engine, network: Network, progress: Progress, platform: Platform = AMD64
) -> BaseImage:
    """Debian's slim image, or else a Debian made here, which offers the same."""
    base, own = assume_base(None, platform), own_base(platform)
    if engine.image(base.name):
        return base
    if (made := engine.image(own)) and made.platform == str(platform):
        progress.notice(f"{base.name} is not here. Using {own}, made earlier.")
        return replace(base, name=own)
    try:
        progress.stage("base", f"pulling {base.name}")
        engine.pull(base.name, str(platform))
    except EngineError:
        progress.notice(
            f"{base.name} could not be pulled. Making a minimal Debian, {own}, "
            f"from {masked(network.apt_mirror)}."
        )
        progress.stage("base", f"making {own}")
        make_debian(engine, network, platform)
        base = replace(base, name=own)
    progress.done("base", "ready")
    return base


def require_platform(engine: Engine, platform: Platform) -> None:
    """An engine on this host runs another platform's programs only if the kernel emulates them."""
    handlers = Path("/proc/sys/fs/binfmt_misc")
    if (
        platform != host_platform()
        and engine.storage()
        and not any(handlers.glob(f"*{platform.machine}*"))
    ):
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
    return image


def look_inside(engine: Engine, name: str, image: Image, platform: Platform) -> BaseImage:
    if image.platform != str(platform):
        raise InputError(f"The base {name} is for {image.platform}.", f"Use one for {platform}.")
    require_platform(engine, platform)
    script = Path(__file__).with_name("probe_base.sh").read_text()
    key = f"bases/{sha256((image.id + script).encode()).hexdigest()}"
    if not (printed := (disk_cache.load(key) or b"").decode()):
        printed = _probe(engine, name, image, script)
        disk_cache.store(key, printed.encode())
    return replace(read_base(name, printed, image.env, image.user), platform=platform)


def _probe(engine: Engine, name: str, image: Image, script: str) -> str:
    printed, errors = engine.output_of(Sandbox(image.id, ["/bin/sh", "-c", script]))
    if _END not in printed:
        engine.image(image.id)  # raises if it is the engine that has gone
        raise InputError(
            f"The base {name} runs no shell script: {last_lines(errors, 2)}",
            "Use another base.",
        )
    return printed


def read_base(name: str, printed: str, env: Mapping[str, str], user: str) -> BaseImage:
    facts: dict[str, list[str]] = {}
    for key, _, value in (line.partition(" ") for line in printed.splitlines()):
        facts.setdefault(key, []).extend(filter(None, [value]))
    if not facts.get("glibc"):
        raise InputError(
            f"The base {name} has no glibc, which CUDA needs.",
            "Use a base such as Debian or Ubuntu, not Alpine.",
        )
    pythons: dict[str, BasePython] = {}
    for line in facts.get("python", []):
        version, headers, pip, path = line.split(" ", 3)
        pythons.setdefault(
            series(version), BasePython(path, version, headers == "True", pip == "True")
        )
    wanted = {row["file"] for row in table("libraries").values()}
    files = (re.search(r"/(\w+)\.so\.([\d.]+)$", path) for path in facts.get("library", []))
    libraries = {file[1]: file[2] for file in files if file and file[1] in wanted}
    cuda = series(env.get("CUDA_VERSION") or libraries.get("libcudart", ""))
    gcc = [numbers(version)[0] for version in facts.get("gcc", []) if numbers(version)]
    compat = forward.of_base(required_cuda(env), forward.branches_of(env))
    commands = frozenset(facts.get("command", []))
    return BaseImage(
        name,
        glibc=facts["glibc"][0],
        gcc=gcc[0] if gcc else assume_base("".join(facts.get("system", []))).gcc,
        user=user,
        commands=commands,
        has_apt="apt-get" in commands,
        pythons=pythons,
        cuda=cuda if "libcudart" in libraries and "." in cuda else None,
        has_cuda_headers="cuda-headers" in facts,
        libraries=libraries,
        sets_library_path=bool(env.get("LD_LIBRARY_PATH")),
        lacks_mounted_driver=MOUNTED_DRIVER
        not in (env.get("LD_LIBRARY_PATH") or MOUNTED_DRIVER).split(":"),
        required_cuda=required_cuda(env),
        compat_driver=compat if "cuda-compat" in facts else None,
    )
