"""Works out what a target is, and reads it into a tree."""

import re
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.model.errors import HostError, InputError
from imagesmith.scan import images
from imagesmith.scan.archives import list_zip
from imagesmith.scan.folder import list_folder, read_file
from imagesmith.scan.listing import Listing, Report
from imagesmith.scan.sources import BrokenStreamError, is_compressed
from imagesmith.scan.tree import Tree
from imagesmith.scan.window import DamagedError

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine

REGISTRY = "docker://"
_LIKE_A_PATH = re.compile(
    r"^[./~]|\.(whl|conda|tar|gz|bz2|zst|so|a|o|cubin|fatbin|ptx)(\.\d+)*$|/$"
)


@contextmanager
def reading(target: str) -> Iterator[None]:
    try:
        yield
    except (DamagedError, BrokenStreamError) as error:
        raise InputError(
            f"Cannot scan {target}: {error}.", "Download, build or save it again.", "unreadable"
        ) from error


def read_target(
    target: str, platform: str, engine: Callable[[], "Engine | None"], report: Report
) -> Tree:
    """A path if there is one, else an image of the engine's, else one in a registry."""
    path = paths.expanded(target)
    with reading(target):
        if target and path.exists():
            return _read_path(path, platform, report)
        if not target.startswith(REGISTRY):
            if not target or (_LIKE_A_PATH.search(target) and ":" not in target):
                raise InputError(f"There is no file or folder '{target}'.", "Check the path.")
            local = engine() if re.fullmatch(r"[\w.:/@-]+", target, re.ASCII) else None
            if local and (image := local.image(target)):
                return images.from_engine(local, image, report)
        return _read_registry(target, platform, report)


def _read_registry(target: str, platform: str, report: Report) -> Tree:
    from imagesmith.oci.reference import Reference
    from imagesmith.oci.registry import Registry

    reference = Reference.parse(target.removeprefix(REGISTRY))
    try:
        with closing(Registry(reference, Network.from_host(indexes=False))) as registry:
            return images.from_registry(registry, reference.version, platform, report)
    except HostError as error:
        if target.startswith(REGISTRY):
            raise
        message = f"{target} is neither a file nor a local image. {error}"
        raise HostError(message, error.finding.remedy) from error


def _read_path(path: Path, platform: str, report: Report) -> Tree:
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
    return Tree("file").apply(Listing({path.name: node}))
