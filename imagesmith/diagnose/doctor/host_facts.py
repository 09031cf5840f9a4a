"""The facts that a survey of a host collects, before any of them is judged."""

from pydantic import BaseModel, Field

from imagesmith.gpu.discovery import Gpu
from imagesmith.model.finding import Finding


class Driver(BaseModel):
    """The state of NVIDIA's driver on the host."""

    cards: list[str] = []  # for each NVIDIA GPU on the PCI bus, the kernel driver that holds it
    module: str | None = None  # the version of the loaded kernel module
    libraries: dict[str, str] = {}  # the real path of libcuda and of NVML, as the loader finds them
    cuda: str | None = None  # the newest CUDA that the driver runs
    started: bool | None = None  # whether CUDA starts; None if that was not tried
    start_error: str = ""


class PassthroughFacts(BaseModel):
    """The state of one way to give a container a GPU."""

    mode: str
    offered: bool
    stale: list[str] = []  # files that its CDI spec names, and that are gone
    worked: bool | None = None  # None if it was not tried
    output: str = ""

    @property
    def is_usable(self) -> bool:
        """Returns True if this way is offered and up to date, and did not fail in a trial."""
        return self.offered and not self.stale and self.worked is not False


class EngineFacts(BaseModel):
    """The state of the container engine that `build` would use."""

    name: str | None = None  # of the engine that `build` would use
    version: str | None = None  # None if the engine has not been started
    refusals: dict[str, Finding] = {}  # why each preferred engine cannot be used
    docker_denies_access: bool = Field(default=False, exclude=True)  # this user may not use it
    builder: str | None = None  # the client for BuildKit; None if it must be fetched
    is_remote: bool = False
    ways: list[PassthroughFacts] = []


class Folder(BaseModel):
    """A folder that imagesmith or the engine writes to, with its free space in bytes."""

    role: str
    path: str
    free: int | None
    writable: bool


class Survey(BaseModel):
    """Everything that `doctor` has found out about a host."""

    gpus: list[Gpu]  # including the hidden GPUs
    allowed: list[str]  # the UUIDs of the GPUs that CUDA_VISIBLE_DEVICES does not hide
    trouble: Finding | None
    l4t: str | None
    driver: Driver
    engine: EngineFacts
    folders: list[Folder]
