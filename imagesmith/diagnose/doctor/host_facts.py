"""What a survey of a host finds. It holds no judgement."""

from pydantic import BaseModel

from imagesmith.gpu.discovery import Gpu
from imagesmith.model.finding import Finding


class Driver(BaseModel):
    cards: list[str] = []  # for each NVIDIA GPU on the PCI bus, the kernel driver that holds it
    module: str | None = None  # the version of the loaded kernel module
    libraries: dict[str, str] = {}  # the real path of libcuda and of NVML, as the loader finds them
    cuda: str | None = None  # the newest that it runs
    started: bool | None = None  # whether CUDA starts; None if that was not tried
    start_error: str = ""


class PassthroughFacts(BaseModel):
    """One way to hand over a GPU."""

    mode: str
    offered: bool
    stale: list[str] = []  # files that its CDI spec names, and that are gone
    worked: bool | None = None  # None if it was not tried
    output: str = ""


class EngineFacts(BaseModel):
    name: str | None = None  # of the one that `build` would use
    version: str | None = None  # None if it has not been started
    refusals: dict[str, Finding] = {}  # why those before it will not do
    builder: str | None = None  # None if one has yet to be fetched
    is_remote: bool = False
    ways: list[PassthroughFacts] = []


class Folder(BaseModel):
    role: str
    path: str
    free: int | None
    writable: bool


class Survey(BaseModel):
    gpus: list[Gpu]  # all of them
    allowed: list[str]  # the UUIDs of those that CUDA_VISIBLE_DEVICES leaves
    trouble: Finding | None
    l4t: str | None
    driver: Driver
    engine: EngineFacts
    folders: list[Folder]
