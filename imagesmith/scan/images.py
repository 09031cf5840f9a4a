"""Reads an image's layers from an engine, a registry, an archive or an OCI folder."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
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
# The names that the parts of an image have in an archive: documents and layers.
_PART = re.compile(
    r"(manifest|index)\.json|blobs/\w+/\w+|(sha256:)?[0-9a-f]{64}(/layer\.tar|\.json|\.tar(\.gz)?)?"
)


@contextmanager
def _well_formed() -> Iterator[None]:
    """Turns the errors of reading a malformed manifest or config into a DamagedError."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DamagedError(f"its manifest or config is missing or malformed ({error})") from error


def _read_layer(source: Source, report: Report, hashed: bool = True) -> tuple[Listing, str]:
    """Returns a layer's listing, and the digest of its uncompressed bytes ('' unless `hashed`)."""
    if not hashed:
        return list_tar(decompressed(source), report, needs_end=False), ""
    tar = Stream(chunks_of(decompressed(source)), hashed=True)
    return list_tar(tar, report, needs_end=False), tar.digest()


def _read_image(image: Image, read_layer: Callable[[str], tuple[Listing, str]]) -> Tree:
    """Returns an image's final file system. Only the layers that the cache lacks are read.

    `read_layer` takes a layer's place, and returns the layer's listing and digest.
    """
    places = dict(zip(image.layers, image.layer_places, strict=True))
    listings: dict[str, Listing] = {}
    # The first round passes over the layers that other threads are reading. The second round waits.
    for waits in (False, True):
        for digest, place in places.items():
            lock = _LAYER_LOCKS.setdefault(digest, threading.Lock())
            if digest in listings or not lock.acquire(blocking=waits):
                continue
            try:
                listings[digest] = _cached_listing(digest, partial(read_layer, place))
            finally:
                lock.release()
    return _stack_layers(image, listings)


def _stack_layers(image: Image, listings: Mapping[str, Listing]) -> Tree:
    """Applies the listings of an image's layers in order, and returns the final file system."""
    tree = Tree("image", image.env, image.labels, image.platform)
    for digest in image.layers:
        tree.apply(listings[digest])
    return tree


def _cached_listing(digest: str, read: Callable[[], tuple[Listing, str]]) -> Listing:
    """Returns a layer's listing from the cache, or else reads the layer and caches the listing.

    Raises DamagedError if the layer does not match its digest. Such a layer is not cached.
    """
    listing = cache.load(digest)
    if listing is None:
        listing, actual_digest = read()
        if actual_digest and actual_digest != digest:
            raise DamagedError(f"its layer {digest[:19]} does not match that digest")
        cache.store(digest, listing)
    return listing


class _Saved:
    """What one pass over a tar archive finds. The archive may be a saved image, or just files."""

    def __init__(self) -> None:
        self.files = Listing()
        self._documents: dict[str, bytes] = {}
        self._links: dict[str, str] = {}
        self._layers: dict[str, tuple[Listing, str] | Exception] = {}

    def read(
        self, source: Source, report: Report, wanted: Callable[[str], bool], hashed: bool = True
    ) -> "_Saved":
        """Reads the archive, and returns self. Skips layers and files that are not `wanted`."""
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
        """Stores one part of an image: the bytes of a JSON document, or the listing of a layer."""
        size = data.left
        head = data.read(512)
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
        """Returns the archive's image for a platform, or None if the archive holds just files."""
        with _well_formed():
            has_index = b'"manifests"' in self._documents.get("index.json", b"")
            has_manifest = b'"Layers"' in self._documents.get("manifest.json", b"")
            index = self._document("index.json") if has_index else {}
            # Of an image with several platforms, manifest.json has only that of the saving host.
            has_platforms = _lists_an_index(index)
            if has_manifest and not has_platforms:
                images = {entry["Config"]: entry for entry in self._document("manifest.json")}
                if len(images) == 1:
                    (only,) = images.values()
                    return Image.from_config(self._document(only["Config"]), only["Layers"] or [])
                if not has_index:
                    raise several_images(len(images))
            if has_index:
                return follow(
                    index,
                    lambda digest, _: self._document(_blob_path(digest)),
                    platform,
                    lambda digest: _blob_path(digest) in self._documents,
                )
            if self._layers:
                raise KeyError("manifest.json")
        return None

    def tree_of(self, image: Image) -> Tree:
        """Returns the file system of `image`, for an archive that an engine has saved of it."""
        described = self.describe(image.platform)
        if described is None or described.layers != image.layers:
            raise DamagedError("the engine saved other layers than the image has")
        return _read_image(described, self.layer)

    def config_digest(self) -> str:
        """Returns the digest of the saved image's config, from the name of the config's file."""
        with _well_formed():
            return "sha256:" + Path(self._document("manifest.json")[0]["Config"]).stem

    def _document(self, name: str) -> Any:
        """Returns the parsed JSON of the archive's document with this name."""
        return json.loads(self._documents[normpath(name)])

    def name_of(self, place: str) -> str:
        """Returns the name of the archive's member that holds a layer, given a digest or a path."""
        is_digest = place.startswith(("sha256:", "sha512:"))
        name = _blob_path(place) if is_digest else normpath(place)
        return self._links.get(name, name)

    def layer(self, place: str) -> tuple[Listing, str]:
        """Returns a layer's listing and digest. Raises DamagedError if it is missing or corrupt."""
        layer = self._layers.get(self.name_of(place), DamagedError("it is not in the archive"))
        if isinstance(layer, Exception):
            raise DamagedError(f"its layer {place[:19]} is unreadable, as {layer}")
        return layer


def _lists_an_index(index: Any) -> bool:
    """Returns True if an OCI index points to another index, as for a multi-platform image."""
    entries = index.get("manifests") or ()
    return any(entry.get("mediaType") in INDEX_TYPES for entry in entries)


def _blob_path(digest: str) -> str:
    """Returns the path at which an OCI folder or archive keeps the blob with this digest."""
    if not re.fullmatch(r"[a-z0-9]+:[0-9a-f]+", digest):
        raise DamagedError("a digest in it is malformed")
    return "blobs/" + digest.replace(":", "/")


def from_tar(path: Path, platform: str, report: Report, compressed: bool) -> Tree:
    """Reads a `docker save` or OCI archive into a tree, or else a plain archive of files."""
    wanted: set[str] | None = None
    with path.open("rb") as file:
        if not compressed:
            wanted = _uncached_layers_in(FileSource(file), platform, report)
            file.seek(0)
        source = decompressed(FileSource(file))
        saved = _Saved().read(source, report, lambda name: wanted is None or name in wanted)
        if compressed:
            source.skip(1 << 62)  # to its end, where the checksum is tested
    image = saved.describe(platform)
    if image is None:
        return Tree("package").apply(saved.files)
    return _read_image(image, saved.layer)


def _uncached_layers_in(archive: Source, platform: str, report: Report) -> set[str] | None:
    """Names the members of an archive that hold layers which the cache lacks.

    Only the headers and documents are read. Returns None if the archive is not an image.
    """
    outline = _Saved().read(archive, report, wanted=lambda _: False)
    image = outline.describe(platform)
    if image is None:
        return None
    names = set()
    for place, digest in zip(image.layer_places, image.layers, strict=True):
        if not cache.load(digest):
            names.add(outline.name_of(place))
    return names


def from_layout(folder: Path, platform: str, report: Report) -> Tree:
    """Reads the image for a platform from an OCI folder into a tree."""

    def document(name: str) -> Any:
        """Returns the parsed JSON of a file in the folder."""
        with (folder / name).open("rb") as file:
            return json.loads(file.read(_MAX_DOCUMENT))

    def layer(digest: str) -> tuple[Listing, str]:
        """Reads a layer from the folder, and returns its listing and its uncompressed digest."""
        with (folder / _blob_path(digest)).open("rb") as file:
            return _read_layer(FileSource(file), report)

    with _well_formed():
        image = follow(
            document("index.json"),
            lambda digest, _: document(_blob_path(digest)),
            platform,
            lambda digest: (folder / _blob_path(digest)).exists(),
        )
    return _read_image(image, layer)


def find_in_registry(
    registry: "Registry", version: str, platform: str
) -> tuple["Manifest", Image] | None:
    """Returns the manifest of a tag or digest and its image, or None if it holds no image."""
    with _well_formed():
        manifest = registry.manifest(version)
        if manifest is None:
            raise registry.missing(version)
        if not is_image(manifest.document):
            return None
        return manifest, follow(manifest.document, registry.listed_document, platform)


def from_registry(registry: "Registry", image: Image, report: Report) -> Tree:
    """Reads an image from its registry into a tree. Layers are streamed, and never stored."""

    def layer(digest: str) -> tuple[Listing, str]:
        """Downloads a layer, and returns its listing and its uncompressed digest."""
        with _well_formed(), closing(registry.blob(digest)) as chunks:
            return _read_layer(Stream(chunks), report)

    return _read_image(image, layer)


def list_in_place(engine: "Engine", image: Image, report: Report) -> dict[str, Listing]:
    """Returns the listings that are cached, or can be read from the engine's folders, by digest.

    New listings are cached. Any other layer of the image is left out.
    """
    listings = {}
    with _ONE_AT_A_TIME:  # images share layers, and the second image finds them in the cache
        for digest in image.layers:
            listing = cache.load(digest)
            if listing:
                listings[digest] = listing
        if not _can_read_in_place(engine, image):
            return listings
        for digest, folder in zip(image.layers, image.layer_places, strict=True):
            if digest in listings:
                continue
            listing = list_overlay(Path(folder), report)
            if listing:
                cache.store(digest, listing)
                listings[digest] = listing
    return listings


def _can_read_in_place(engine: "Engine", image: Image) -> bool:
    """Returns True if each layer is a folder on this host, and this process runs as root.

    Only root sees the marks by which a folder hides a folder of a lower layer.
    """
    if os.geteuid() != 0 or not engine.storage():
        return False
    return len(image.layer_places) == len(image.layers)


def require_whole(engine: "Engine", image: Image) -> None:
    """Raises HostError if the engine holds only a part of the image."""
    if image.is_blank:
        raise HostError(
            f"{engine.name} holds only part of the image {image.id[7:19]}, and lists no layers.",
            "Remove it and the images that share its layers, then pull it again. "
            "`imagesmith scan docker://NAME` reads it from its registry.",
            "unreadable",
        )


def from_engine(engine: "Engine", image: Image, report: Report) -> Tree:
    """Reads an image of the engine into a tree.

    The engine is asked to save the image only if a layer cannot be read in any other way. The
    layers' digests are not checked, since the engine vouches for them.
    """
    require_whole(engine, image)
    with _ONE_AT_A_TIME:
        listings = list_in_place(engine, image, report)
        if any(digest not in listings for digest in image.layers):
            with closing(engine.save(image.id)) as chunks:
                return _read_saved(image, chunks, report).tree_of(image)
    return _stack_layers(image, listings)


def list_saved(image: Image, chunks: Iterator[bytes]) -> str:
    """Reads the archive that an engine saves of an image, and returns the image's config digest.

    The layers' listings are cached on the way, so that a scan needs no second pass.
    """
    saved = _read_saved(image, chunks, lambda path, size: None)
    saved.tree_of(image)
    return saved.config_digest()


def _read_saved(image: Image, chunks: Iterator[bytes], report: Report) -> _Saved:
    """Reads the archive that an engine saves of an image, except the layers that are cached."""
    cached = {digest.removeprefix("sha256:") for digest in image.layers if cache.load(digest)}

    def is_uncached(name: str) -> bool:
        """Returns True unless the archive's member with this name is a layer that is cached."""
        return name.rpartition("/")[2].removesuffix(".tar") not in cached

    return _Saved().read(Stream(chunks), report, is_uncached, hashed=False)
