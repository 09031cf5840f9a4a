"""Reads an image's layers from an engine, a registry, an archive or an OCI folder."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from posixpath import dirname, join, normpath
from typing import TYPE_CHECKING, Any

from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.oci.manifest import INDEX_TYPES, follow, is_image, several_images
from imagesmith.scan import cache
from imagesmith.scan.archives import add_member, list_tar, tar_members
from imagesmith.scan.listing import Listing, Report
from imagesmith.scan.overlay import list_overlay
from imagesmith.scan.sources import BrokenStreamError, FileSource, Stream, chunks_of, decompressed
from imagesmith.scan.tree import Tree
from imagesmith.scan.window import DamagedError, Slice, Source

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine
    from imagesmith.oci.registry import Manifest, Registry

_MAX_DOCUMENT, _MAX_PARTS = 16 << 20, 4096
_ONE_AT_A_TIME = threading.RLock()
_LAYER_LOCKS: dict[str, threading.Lock] = {}
_PART = re.compile(
    r"(manifest|index)\.json|blobs/\w+/\w+|(sha256:)?[0-9a-f]{64}(/layer\.tar|\.json|\.tar(\.gz)?)?"
)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DamagedError(f"its manifest or config is missing or malformed ({error})") from error


def _read_layer(source: Source, report: Report, hashed: bool = True) -> tuple[Listing, str]:
    """The listing, and the digest of the uncompressed layer."""
    if not hashed:
        return list_tar(decompressed(source), report, needs_end=False), ""
    tar = Stream(chunks_of(decompressed(source)), hashed=True)
    return list_tar(tar, report, needs_end=False), tar.digest()


def _stack(image: Image, read: Callable[[str], tuple[Listing, str]]) -> Tree:
    """Only layers that the cache lacks are read, and only one that is intact is cached."""
    places = dict(zip(image.layers, image.layer_places, strict=True))
    listings: dict[str, Listing] = {}
    for waits in (False, True):  # while another thread reads a shared layer, this takes the next
        for digest in places:
            if digest not in listings and (lock := _lock_of(digest)).acquire(blocking=waits):
                try:
                    listings[digest] = _listing(digest, partial(read, places[digest]))
                finally:
                    lock.release()
    tree = Tree("image", image.env, image.labels, image.platform)
    for digest in image.layers:
        tree.apply(listings[digest])
    return tree


def _lock_of(digest: str) -> threading.Lock:
    return _LAYER_LOCKS.setdefault(digest, threading.Lock())


def _listing(digest: str, read: Callable[[], tuple[Listing, str]]) -> Listing:
    if (listing := cache.load(digest)) is None:
        listing, found = read()
        if found and found != digest:
            raise DamagedError(f"its layer {digest[:19]} does not match that digest")
        cache.store(digest, listing)
    return listing


class _Saved:
    """One pass over a tar archive, which may turn out to be an image or just files."""

    def __init__(self) -> None:
        self.files = Listing()
        self._documents: dict[str, bytes] = {}
        self._links: dict[str, str] = {}
        self._layers: dict[str, tuple[Listing, str] | Exception] = {}

    def read(
        self, source: Source, report: Report, wanted: Callable[[str], bool], hashed: bool = True
    ) -> "_Saved":
        for member, data in tar_members(source, needs_end=True):
            name = normpath(member.name)
            if not _PART.fullmatch(name) or member.isdir():
                if wanted(name):
                    add_member(self.files, member, data, report)
            elif member.issym() or member.islnk():  # a layer that the image has twice
                folder = dirname(name) if member.issym() else ""
                self._links[name] = normpath(join(folder, member.linkname))
            else:
                self._read_part(name, data, report, wanted(name), hashed)
        return self

    def _read_part(
        self, name: str, data: Slice, report: Report, wanted: bool, hashed: bool
    ) -> None:
        size, head = data.left, data.read(512)
        held = sum(map(len, self._documents.values()))
        if len(self._documents) + len(self._layers) > _MAX_PARTS or held > 4 * _MAX_DOCUMENT:
            raise DamagedError("it has more parts than any image")
        if head.lstrip().startswith((b"{", b"[")) and b"\0" not in head and size < _MAX_DOCUMENT:
            self._documents[name] = head + data.read(size)
        elif wanted:
            try:
                self._layers[name] = _read_layer(Slice(data, size, head), report, hashed)
            except (DamagedError, BrokenStreamError) as error:
                self._layers[name] = error  # it matters only if it is a layer of the image

    def describe(self, platform: str) -> Image | None:
        with _well_formed():
            has_index = b'"manifests"' in self._documents.get("index.json", b"")
            index = self._document("index.json") if has_index else {}
            # Of an image with several platforms, manifest.json has only that of the saving host.
            nested = any(e.get("mediaType") in INDEX_TYPES for e in index.get("manifests") or ())
            if b'"Layers"' in self._documents.get("manifest.json", b"") and not nested:
                images = {entry["Config"]: entry for entry in self._document("manifest.json")}
                if len(images) == 1:
                    (only,) = images.values()
                    return Image.from_config(self._document(only["Config"]), only["Layers"] or [])
                if not has_index:
                    raise several_images(len(images))
            if has_index:
                return follow(
                    index,
                    lambda digest, _: self._document(_blob(digest)),
                    platform,
                    lambda digest: _blob(digest) in self._documents,
                )
            if self._layers:
                raise KeyError("manifest.json")
        return None

    def stack(self, image: Image) -> Tree:
        """For an archive that an engine has saved of `image`."""
        described = self.describe(image.platform)
        if described is None or described.layers != image.layers:
            raise DamagedError("the engine saved other layers than the image has")
        return _stack(described, self.layer)

    def config_digest(self) -> str:
        with _well_formed():
            return "sha256:" + Path(self._document("manifest.json")[0]["Config"]).stem

    def _document(self, name: str) -> Any:
        return json.loads(self._documents[normpath(name)])

    def name_of(self, place: str) -> str:
        name = _blob(place) if place.startswith(("sha256:", "sha512:")) else normpath(place)
        return self._links.get(name, name)

    def layer(self, place: str) -> tuple[Listing, str]:
        found = self._layers.get(self.name_of(place), DamagedError("it is not in the archive"))
        if isinstance(found, Exception):
            raise DamagedError(f"its layer {place[:19]} is unreadable, as {found}")
        return found


def _blob(digest: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+:[0-9a-f]+", digest):
        raise DamagedError("a digest in it is malformed")
    return "blobs/" + digest.replace(":", "/")


def from_tar(path: Path, platform: str, report: Report, compressed: bool) -> Tree:
    """A `docker save` or OCI archive, or else a plain archive of files."""
    wanted: set[str] | None = None
    with path.open("rb") as file:
        if not compressed:  # a first pass over the headers alone tells which layers are needed
            outline = _Saved().read(FileSource(file), report, wanted=lambda _: False)
            if image := outline.describe(platform):
                layers = zip(image.layer_places, image.layers, strict=True)
                wanted = {outline.name_of(at) for at, digest in layers if not cache.load(digest)}
            file.seek(0)
        source = decompressed(FileSource(file))
        saved = _Saved().read(source, report, lambda name: wanted is None or name in wanted)
        if compressed:
            source.skip(1 << 62)  # to its end, where the checksum is tested
    image = saved.describe(platform)
    return _stack(image, saved.layer) if image else Tree("package").apply(saved.files)


def from_layout(folder: Path, platform: str, report: Report) -> Tree:
    def document(name: str) -> Any:
        with (folder / name).open("rb") as file:
            return json.loads(file.read(_MAX_DOCUMENT))

    def layer(digest: str) -> tuple[Listing, str]:
        with (folder / _blob(digest)).open("rb") as file:
            return _read_layer(FileSource(file), report)

    with _well_formed():
        image = follow(
            document("index.json"),
            lambda digest, _: document(_blob(digest)),
            platform,
            lambda digest: (folder / _blob(digest)).exists(),
        )
    return _stack(image, layer)


def find_in_registry(
    registry: "Registry", version: str, platform: str
) -> tuple["Manifest", Image] | None:
    """Returns None for a tag that holds no image."""
    with _well_formed():
        manifest = registry.manifest(version)
        if manifest is None:
            raise registry.missing(version)
        if not is_image(manifest.document):
            return None
        return manifest, follow(manifest.document, registry.listed_document, platform)


def from_registry(registry: "Registry", image: Image, report: Report) -> Tree:
    def layer(digest: str) -> tuple[Listing, str]:
        with _well_formed(), closing(registry.blob(digest)) as chunks:
            return _read_layer(Stream(chunks), report)

    return _stack(image, layer)


def list_in_place(engine: "Engine", image: Image, report: Report) -> dict[str, Listing]:
    """The layers that are cached, or that can be read where the engine keeps them."""
    with _ONE_AT_A_TIME:  # images share layers, and the second finds them in the cache
        known = {digest: listing for digest in image.layers if (listing := cache.load(digest))}
        # Only root sees the marks by which a folder hides a lower one.
        if os.geteuid() == 0 and engine.storage() and len(image.layer_places) == len(image.layers):
            for digest, folder in zip(image.layers, image.layer_places, strict=True):
                if digest not in known and (listing := list_overlay(Path(folder), report)):
                    cache.store(digest, listing)
                    known[digest] = listing
    return known


def require_whole(engine: "Engine", image: Image) -> None:
    if image.platform == "/":  # Docker's containerd store shows a blank image if it lacks a blob
        raise HostError(
            f"{engine.name} holds only part of the image {image.id[7:19]}, and lists no layers.",
            "Remove it and the images that share its layers, then pull it again. "
            "`imagesmith scan docker://NAME` reads it from its registry.",
            "unreadable",
        )


def from_engine(engine: "Engine", image: Image, report: Report) -> Tree:
    """The engine vouches for its layers' digests. It is asked to save only as a last resort."""
    require_whole(engine, image)
    with _ONE_AT_A_TIME:
        known = list_in_place(engine, image, report)
        if not known.keys() >= set(image.layers):
            with closing(engine.save(image.id)) as chunks:
                return _read_saved(image, chunks, report).stack(image)
    tree = Tree("image", image.env, image.labels, image.platform)
    for digest in image.layers:
        tree.apply(known[digest])
    return tree


def list_saved(image: Image, chunks: Iterator[bytes]) -> str:
    """Returns the config digest. It caches the layers' listings, so a scan needs no other pass."""
    saved = _read_saved(image, chunks, lambda path, size: None)
    saved.stack(image)
    return saved.config_digest()


def _read_saved(image: Image, chunks: Iterator[bytes], report: Report) -> _Saved:
    known = {digest[7:] for digest in image.layers if cache.load(digest)}

    def wanted(name: str) -> bool:
        return name.rpartition("/")[2].removesuffix(".tar") not in known

    return _Saved().read(Stream(chunks), report, wanted, hashed=False)
