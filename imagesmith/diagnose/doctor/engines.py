"""Finds the engine that `build` would use, and its ways to give a container a GPU.

No engine is downloaded or set up.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.diagnose.doctor.host_facts import EngineFacts, PassthroughFacts
from imagesmith.engine.docker import Docker, buildkit_client
from imagesmith.engine.embedded import launcher, require_rights
from imagesmith.engine.interface import Engine, EngineError, Sandbox
from imagesmith.engine.podman import Podman
from imagesmith.gpu import passthrough
from imagesmith.gpu.access import CDI_FOLDERS, GpuPassthrough
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.model.errors import InputError, is_caused_by_permissions
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image

_MODES = ("gpus", "cdi", "runtime", "direct")
_START_CUDA = (
    "import ctypes; n = ctypes.c_int(); cuda = ctypes.CDLL('libcuda.so.1'); "
    "error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(n)); "
    "print('cuInit failed with CUDA error %d' % error if error else 'sees %d' % n.value)"
)
_SCRIPT = (
    f'export LD_LIBRARY_PATH="$LD_LIBRARY_PATH:{passthrough.DRIVER_FOLDER}"; '
    'exec "$(command -v python3 || command -v python || echo no-python)" -c "$0"'
)


def survey_engine(
    choice: str, host: Host, gpus: Sequence[Gpu], image_name: str | None
) -> tuple[EngineFacts, Path | None]:
    """Returns the facts of the engine that `build` would use, and the folder of its images.

    With `image_name`, each way to give a container a GPU is tried in that image.
    """
    facts, engine = _find_engine(choice, must_start=bool(image_name))
    if facts.name is None:
        return facts, None
    facts.builder = _docker_builder() if facts.name == "docker" else "built in"

    image = None
    if image_name:
        if engine:
            image = engine.image(image_name)
        if image is None:
            message = f"--image: {facts.name} has no {image_name}."
            raise InputError(message, "Name one that is already here.")
    usable_gpus = [gpu for gpu in gpus if not gpu.lacks_an_instance]
    if usable_gpus:
        facts.ways = _survey_passthroughs(usable_gpus[0], host, engine, image)

    if engine is not None:
        facts.version = engine.version()
        facts.is_remote = engine.storage() is None
        return facts, engine.storage()
    if facts.name == "embedded":
        return facts, launcher().parent
    return facts, None


def _find_engine(choice: str, must_start: bool) -> tuple[EngineFacts, Engine | None]:
    """Tries the engines in the order that `build` does, and returns the first that would work.

    The facts name that engine, and say why each engine before it cannot be used.
    """
    facts = EngineFacts()
    kinds = ["docker", "podman", "embedded"] if choice == "auto" else [choice]
    for kind in kinds:
        try:
            engine = _connect(kind, must_start)
        except EngineError as error:
            facts.refusals[kind] = error.finding
            if kind == "docker":
                facts.docker_denies_access = is_caused_by_permissions(error)
        else:
            facts.name = kind
            return facts, engine
    return facts, None


def _connect(kind: str, must_start: bool) -> Engine | None:
    """Connects to an engine of this kind, or raises EngineError if that engine cannot work here.

    Returns None for an engine that would work, but would first set itself up on this host.
    """
    if kind == "docker":
        return Docker(Network(), Progress())
    if kind == "embedded":
        require_rights()
        if must_start and launcher().exists():
            return Podman(str(launcher()), kind)
        return None
    if not shutil.which("podman"):
        raise EngineError("Podman is not installed.", "Install it, or use another --engine.")
    data_folder = Path("/var/lib") if os.geteuid() == 0 else platformdirs.user_data_path()
    if must_start or (data_folder / "containers/storage").exists():
        return Podman()
    return None


def _docker_builder() -> str | None:
    """Returns the client through which Docker would use BuildKit; None if one must be fetched."""
    client = buildkit_client()
    if client:
        return client
    if conda.is_installed("buildx"):
        return str(conda.tool_prefix("buildx"))
    return None


def _survey_passthroughs(
    gpu: Gpu, host: Host, engine: Engine | None, image: Image | None
) -> list[PassthroughFacts]:
    """Returns the state of each way to give a container this GPU. With an image, each is tried."""
    modes = ["cdi", "direct"]  # those of a Podman that has not been started
    cdi_folders: Sequence[Path] = CDI_FOLDERS
    if engine:
        modes = [*engine.gpu_modes(), "direct"]
        cdi_folders = engine.cdi_folders()
    offered = passthrough.passthroughs(gpu, modes, host.driver_folder, bool(image), cdi_folders)
    way_by_mode = {way.mode: way for way in offered}

    surveyed = []
    for mode in _MODES:
        way = way_by_mode.get(mode)
        facts = PassthroughFacts(mode=mode, offered=way is not None)
        if way and mode == "cdi":
            facts.stale = passthrough.missing_cdi_files(cdi_folders)
        if way and engine and image:
            output = _start_cuda_in_container(engine, image, way)
            facts.output = last_lines(output, 2)
            facts.worked = "sees " in output and "sees 0" not in output
        surveyed.append(facts)
    return surveyed


def _start_cuda_in_container(engine: Engine, image: Image, way: GpuPassthrough) -> str:
    """Runs _START_CUDA in the image, and returns what it printed, or else the engine's error."""
    sandbox = Sandbox(image.id, ["/bin/sh", "-c", _SCRIPT, _START_CUDA], gpu=way)
    try:
        output = "".join(engine.output_of(sandbox))
    except EngineError as error:
        output = str(error)
    if "no-python" in output:
        raise InputError("--image: it has no Python on its PATH.", "Name an image that has Python.")
    return output
