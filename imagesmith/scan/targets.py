"""Works out what a target is, and reads it into a tree."""

import re
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.model.errors import HostError, InputError
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.scan import images
from imagesmith.scan.archives import list_zip
from imagesmith.scan.folder import list_folder, read_file
from imagesmith.scan.listing import Listing, Report
from imagesmith.scan.sources import BrokenStreamError, is_compressed
from imagesmith.scan.tree import Tree
from imagesmith.scan.window import DamagedError

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine
    from imagesmith.oci.registry import Manifest, Registry

REGISTRY = "docker://"
_LIKE_A_PATH = re.compile(
    r"^[./~]|\.(whl|conda|tar|gz|bz2|zst|so|a|o|cubin|fatbin|ptx|lock|ya?ml|toml|txt)(\.\d+)*$|/$"
)
_GLOB = re.compile(r"(?P<repository>[^*?]+):(?P<tags>[^/:]*[*?\[][^/:]*)")
_ATTACHMENT = re.compile(r"sha256-[0-9a-f]{64}(\.\w+)?")


class NoImageError(InputError):
    """A tag holds something else, such as a chart, or what is left of a removed tag."""


@dataclass(frozen=True)
class Opened:
    """A target that has been located. Calling `read` reads its files."""

    read: Callable[[Report], Tree]
    image: Image | None = None  # if an engine or a registry has described it
    engine: "Engine | None" = None
    remote: "tuple[Registry, Manifest] | None" = None


@contextmanager
def reading(target: str) -> Iterator[None]:
    """Turns damaged data that is read in the block into an InputError that names the target."""
    try:
        yield
    except (DamagedError, BrokenStreamError) as error:
        raise InputError(
            f"Cannot scan {target}: {error}.", "Download, build or save it again.", "unreadable"
        ) from error


def is_glob(target: str) -> bool:
    """Returns True if a target is a repository with a pattern for tags, and not a local path."""
    return bool(_GLOB.fullmatch(target)) and not paths.expanded(target).exists()


class TargetReader:
    """Locates targets. It connects to each engine and repository once, for all threads."""

    def __init__(self, platform: str, engine: Callable[[], "Engine | None"]) -> None:
        self._platform = platform
        self._engine = cache(engine)
        self._network = cache(partial(Network.from_host, indexes=False))
        self._registries: dict[str, Registry] = {}
        self._mutex = threading.Lock()

    def close(self) -> None:
        """Closes the connection to each registry that was used."""
        for registry in self._registries.values():
            registry.close()

    def matches_of(self, glob: str) -> list[str]:
        """Lists the images in a repository whose tags match, with numbers in their order."""
        from imagesmith.oci.registry import well_formed  # slow to import

        repository, _, pattern = glob.rpartition(":")
        reference = Reference.parse(repository.removeprefix(REGISTRY))
        with well_formed(reference):
            every_tag = self._registry(reference).tags()
        tags = []
        for tag in every_tag:
            if fnmatchcase(tag, pattern) and not _ATTACHMENT.fullmatch(tag):
                tags.append(tag)
        if not tags:
            raise InputError(f"No tag of {reference.name} matches {pattern}.", "Check the name.")
        tags.sort(key=_with_padded_numbers)
        return [f"{repository}:{tag}" for tag in tags]

    def open(self, target: str) -> Opened:
        """Locates a target: as a path, else as an image in the engine, else in a registry."""
        path = paths.expanded(target)
        if target and path.exists():
            return Opened(partial(_read_path, path, self._platform))
        if target.startswith(REGISTRY):
            return self.open_remote(target)
        if not target or (_LIKE_A_PATH.search(target) and ":" not in target):
            raise InputError(f"There is no file or folder '{target}'.", "Check the path.")
        local = self._open_local(target)
        if local:
            return local
        try:
            return self.open_remote(target)
        except HostError as error:
            message = f"{target} is neither a file nor a local image. {error}"
            remedy = error.finding.remedy
            if "/" not in target:
                remedy += (
                    " For an image that imagesmith has tested, give its id from `imagesmith list`."
                )
            raise HostError(message, remedy) from error

    def _open_local(self, target: str) -> Opened | None:
        """Locates an image in the engine. Returns None if there is no engine, or no such image."""
        if not re.fullmatch(r"[\w.:/@-]+", target, re.ASCII):
            return None
        with self._mutex:
            engine = self._engine()
        if engine is None:
            return None
        image = engine.image(target)
        if image is None:
            return None
        image = engine.completed(image)
        return Opened(partial(images.from_engine, engine, image), image, engine=engine)

    def open_remote(self, target: str) -> Opened:
        """Locates an image in its registry. Raises NoImageError if the tag holds no image."""
        reference = Reference.parse(target.removeprefix(REGISTRY))
        registry = self._registry(reference)
        described = images.find_in_registry(registry, reference.version, self._platform)
        if described is None:
            raise NoImageError(f"{target} is not an image.", "Check the tag.")
        manifest, image = described
        read = partial(images.from_registry, registry, image)
        return Opened(read, image, remote=(registry, manifest))

    def _registry(self, reference: Reference) -> "Registry":
        """Returns the connection to a reference's repository, and opens it on first use."""
        from imagesmith.oci.registry import Registry  # slow to import

        with self._mutex:
            if reference.name not in self._registries:
                self._registries[reference.name] = Registry(reference, self._network())
            return self._registries[reference.name]


def _with_padded_numbers(tag: str) -> str:
    """Pads each number in a tag with zeros, so that 'v9' sorts before 'v10'."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), tag)


def read_target(
    target: str, platform: str, engine: Callable[[], "Engine | None"], report: Report
) -> Tree:
    """Locates one target, whether a path or an image, and reads its files into a tree."""
    with closing(TargetReader(platform, engine)) as reader, reading(target):
        return reader.open(target).read(report)


def _read_path(path: Path, platform: str, report: Report) -> Tree:
    """Reads an OCI folder, a plain folder, an archive or a single binary into a tree."""
    if (path / "oci-layout").is_file():
        return images.from_layout(path, platform, report)
    if path.is_dir():
        return Tree("folder").apply(list_folder(path, report))
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path} is not a regular file.", "Save its contents to a file first.")
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"PK") or path.suffix in (".whl", ".conda", ".zip"):
        return Tree("package").apply(list_zip(path, report))
    if is_compressed(head) or head[257:262] == b"ustar" or path.suffix == ".tar":
        return images.from_tar(path, platform, report, is_compressed(head))
    report(path.name, path.stat().st_size)
    node = read_file(path, path.name)
    if node.binary is None:
        raise InputError(
            f"{path} is not a kind of file that holds GPU code for Linux.",
            "Give an image, wheel, conda package, folder, library, executable, cubin or fatbin.",
        )
    return Tree("file").apply(Listing({path.name: node}, size=path.stat().st_size))
