"""Reads a base image as layers to build on. Layers that a registry has are not stored here."""

import json
import operator
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith._util.threads import map_in_threads
from imagesmith._util.worker_processes import processor_count
from imagesmith.builder.layered.files import Files
from imagesmith.builder.layered.layer import files_of, is_listed, list_layer
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.layered.probe import probe
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.platform import Platform
from imagesmith.oci import compression, pieces
from imagesmith.oci.manifest import GZIP_LAYER, ZSTD_LAYER, platform_digest
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import as_bytes, opened
from imagesmith.oci.stored_image import Layer, StoredImage, stored_image
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.oci.uploads import blob_of
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.system.base_image import read_base
from imagesmith.resolve.system.base_lock import BaseLock
from imagesmith.scan.archives import tar_members
from imagesmith.scan.sources import Stream, chunks_of, decompressed
from imagesmith.scan.targets import reading
from imagesmith.scan.window import Slice, Source

# The members of a `docker save` archive that are layers or JSON documents.
_LAYER_OR_DOCUMENT = re.compile(r"blobs/\w+/\w+|.*\.(tar|tar\.gz|json)")
_KEPT_COMPRESSIONS = {b"\x1f\x8b": GZIP_LAYER, b"\x28\xb5": ZSTD_LAYER}  # by their first bytes
_LAYER_NAME = "the base"


@dataclass
class Base:
    """A base image, which is read from its registry or from an engine when first needed."""

    name: str
    platform: Platform
    bases: BaseLock
    report: Callable[[str], None]
    run: Callable[[Callable[[], str]], str] = operator.call  # may use another process
    push_host: str | None = None  # the registry that the images go to, if any
    _image: StoredImage | None = None
    _mutex: threading.Lock = field(default_factory=threading.Lock)

    @property
    def image(self) -> StoredImage:
        """Returns the base's config and layers, and makes sure that their file lists are cached."""
        with self._mutex, reading(self.name):
            if self._image is None:
                image = self._find_in_registry() or self._copy_from_engine()
                if unlisted := _unlisted_layers(image):
                    self._list_layers(unlisted)
                self._image = image
            return self._image

    @cached_property
    def config(self) -> Any:
        """Returns the base's parsed OCI config. Raises if the base has ONBUILD steps."""
        config = json.loads(self.image.config)
        settings = config.get("config") or {}
        if settings.get("OnBuild"):
            message = f"The base {self.name} has ONBUILD steps, which only an engine can run."
            raise BeyondLayersError(message)
        return config

    @property
    def key(self) -> str:
        """Returns a cache key that depends on the base's layers and environment variables."""
        image = self.image.image
        return pieces.key_of(image.layers, image.env)

    def files(self) -> Files:
        """Returns a new copy of the base's file tree."""
        return files_of(self.image.layers)

    def look_inside(self) -> BaseImage:
        """Returns what the base has (glibc, Pythons, CUDA and so on), judging by its files.

        This starts no container, so it works on a host where no engine has the base.
        """
        image = self.image.image
        if image.platform != str(self.platform):
            message = f"The base {self.name} is for {image.platform}."
            raise InputError(message, f"Use one for {self.platform}.")
        probe_output = probe(self.files(), image.env)
        description = read_base(self.name, probe_output, image.env, image.user)
        return replace(description, platform=self.platform)

    def open_layer(self, layer: Layer, meter: Meter) -> Source:
        """Returns a stream of the layer's uncompressed tar, from the cache or from its registry."""

        def metered_chunks() -> Iterator[bytes]:
            for chunk in blob_of(layer, self.bases.network):
                meter.advance(self.name, len(chunk))
                yield chunk

        return decompressed(Stream(metered_chunks()))

    def check_diff_id(self, layer: Layer, actual_diff_id: str) -> None:
        """Raises if the digest of what was read is not the one that the layer should have."""
        if actual_diff_id != layer.diff_id:
            message = f"A layer of the base {self.name} does not match its digest."
            raise HostError(message, "Check the registry and any mirror of it.", "wrong-digest")

    @property
    def _is_beside_the_push(self) -> bool:
        """Returns True if the base is in the push's registry, which even an air gap reaches."""
        return Reference.parse(self.name).host == self.push_host

    def _find_in_registry(self) -> StoredImage | None:
        """Returns the base as its registry describes it, or None if it must come from an engine."""
        pinned_name = self.bases.pinned_name(self.name, self.platform)
        if "@" not in pinned_name or (self.bases.offline and not self._is_beside_the_push):
            return None
        key = f"{pinned_name} {self.platform}"
        if cached := stored_image(key):
            return cached
        try:
            image = self._fetch_description(Reference.parse(pinned_name))
        except ImagesmithError:
            if self.bases.engine() is None:
                raise
            return None
        image.save(key)
        return image

    def _fetch_description(self, reference: Reference) -> StoredImage:
        """Fetches the manifest and config of an image from its registry, but none of its layers."""
        with opened(reference, self.bases.network) as registry:
            manifest = registry.document(reference.version, True)
            if "manifests" in manifest:  # it is an index of several platforms
                digest = platform_digest(manifest["manifests"], str(self.platform))
                manifest = registry.document(digest, True)
            config = registry.document(manifest["config"]["digest"], False)
            diff_ids = config["rootfs"]["diff_ids"]
            layers = []
            for descriptor, diff_id in zip(manifest["layers"], diff_ids, strict=True):
                layer = Layer(
                    _LAYER_NAME,
                    descriptor["digest"],
                    descriptor["size"],
                    diff_id,
                    repository=reference.name,
                    media_type=_oci_media_type(descriptor),
                )
                layers.append(layer)
        return StoredImage(as_bytes(config), tuple(layers))

    def _list_layers(self, layers: list[Layer]) -> None:
        """Caches the layers' file lists.

        An engine's copy spares a download. Inside an air gap the registry is near, and is quicker.
        """
        if not self.bases.offline and (local_copy := self.find_in_engine()):
            engine, image_id = local_copy
            self._export_from_engine(engine, image_id, _list_blob)
        unlisted = [layer for layer in layers if not is_listed(layer.diff_id)]
        meter = Meter("reading", self.report)
        meter.expect(sum(layer.size for layer in unlisted))

        def list_one(layer: Layer) -> None:
            diff_id = self.run(partial(_list_remote_layer, layer, self.bases.network))
            self.check_diff_id(layer, diff_id)
            meter.advance(self.name, layer.size)

        map_in_threads(list_one, unlisted, processor_count())

    def find_in_engine(self) -> tuple[Engine, str] | None:
        """Returns the engine and the base's image id in it, or None if no engine has the base."""
        engine = self.bases.engine()
        name_and_image = self.bases.at_hand(self.name, self.platform)
        if not engine or not name_and_image:
            return None
        _, image = name_and_image
        return engine, image.id

    def _copy_from_engine(self) -> StoredImage:
        """Returns the base with its layers copied from the engine into the cache."""
        engine = self.bases.engine()
        if engine is None:
            raise HostError(
                f"The base {self.name} was found in no registry, and no engine answers.",
                "Check its name, and your access to its registry.",
            )
        _, engine_image = self.bases.fetch(engine, self.name, self.platform)
        key = f"base {engine_image.id}"
        cached = stored_image(key)
        if cached and not _unlisted_layers(cached):
            return cached

        layers_by_diff_id: dict[str, Layer] = {}

        def store(blob: Iterator[bytes]) -> None:
            layer = _store_layer(blob)
            layers_by_diff_id[layer.diff_id] = layer

        config = self._export_from_engine(engine, engine_image.id, store)
        layers = tuple(layers_by_diff_id[diff_id] for diff_id in engine_image.layers)
        image = StoredImage(config, layers)
        image.save(key)
        return image

    def _export_from_engine(
        self, engine: Engine, image_id: str, on_layer: Callable[[Iterator[bytes]], object]
    ) -> bytes:
        """Passes the blob of each layer of an engine's image to `on_layer`. Returns the config."""
        self.report(f"reading {self.name}")
        documents = {}
        with closing(engine.save(image_id)) as saved:
            for member, data in tar_members(Stream(saved), needs_end=False):
                if not member.isreg() or not _LAYER_OR_DOCUMENT.fullmatch(member.name):
                    continue
                head = data.read(512)
                content = Slice(data, member.size, head)
                is_json = head.lstrip().startswith((b"{", b"[")) and b"\0" not in head
                if is_json:
                    documents[member.name] = content.read(member.size)
                else:
                    on_layer(chunks_of(content))
        manifest = json.loads(documents["manifest.json"])
        return documents[manifest[0]["Config"]]


def _unlisted_layers(image: StoredImage) -> list[Layer]:
    """Returns the image's layers whose file lists are not in the cache."""
    return [layer for layer in image.layers if not is_listed(layer.diff_id)]


def _list_remote_layer(layer: Layer, network: Network) -> str:
    """Downloads a layer, caches the list of its files, and returns its diff id."""
    return _list_blob(blob_of(layer, network))


def _list_blob(blob: Iterator[bytes]) -> str:
    """Caches the list of the files in a layer's blob, and returns the layer's diff id."""
    return list_layer(chunks_of(decompressed(Stream(blob))))


def _store_layer(blob: Iterator[bytes]) -> Layer:
    """Writes a layer to the cache, lists its files in the same pass, and returns it.

    A compressed blob is kept as it is, so that a host which has the base does not pull it again.
    """
    first_chunk = next(blob, b"")
    kept_type = _KEPT_COMPRESSIONS.get(first_chunk[:2])

    def write_and_list(tar: TarWriter) -> str:
        def written_chunks() -> Iterator[bytes]:
            for chunk in chain([first_chunk], blob):
                tar.write(chunk)
                yield chunk

        return _list_blob(written_chunks())

    compressor = compression.Unchanged if kept_type else compression.zstd
    piece, diff_id = pieces.new_piece(pieces.key_of("base"), write_and_list, compressor)
    media_type = kept_type or ZSTD_LAYER
    return Layer(_LAYER_NAME, piece.digest(), piece.size, diff_id, (piece,), None, media_type)


def _oci_media_type(descriptor: Any) -> str:
    """Returns the media type of a manifest's layer, with Docker's names changed to OCI's."""
    media_type = str(descriptor["mediaType"])
    if media_type.endswith("gzip"):
        return GZIP_LAYER
    if media_type.endswith("zstd"):
        return ZSTD_LAYER
    return media_type
