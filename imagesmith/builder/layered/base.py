"""A base image as layers to build on. Those that a registry has stay there."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from imagesmith._util.meter import Meter
from imagesmith.builder.layered.files import Files
from imagesmith.builder.layered.layer import files_of, is_listed, list_layer
from imagesmith.builder.layered.probe import probe
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.platform import Platform
from imagesmith.oci import pieces, tar_writer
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

_SAVED_PART = re.compile(r"blobs/\w+/\w+|.*\.(tar|tar\.gz|json)")


@dataclass
class Base:
    name: str
    platform: Platform
    bases: BaseLock
    report: Callable[[str], None]
    _image: StoredImage | None = None
    _mutex: threading.Lock = field(default_factory=threading.Lock)

    @property
    def image(self) -> StoredImage:
        """Its layers are listed: from the engine if that has it, or else read in the registry."""
        with self._mutex, reading(self.name):
            if self._image is None:
                found = self._in_registry() or self._from_engine()
                if lacking := [layer for layer in found.layers if not is_listed(layer.diff_id)]:
                    self._list(lacking)
                self._image = found
            return self._image

    @cached_property
    def config(self) -> Any:
        config = json.loads(self.image.config)
        if (config.get("config") or {}).get("OnBuild"):
            message = f"The base {self.name} has ONBUILD steps, which only an engine can run."
            raise HostError(message, "Pass --builder dockerfile.", "build-failed")
        return config

    @property
    def key(self) -> str:
        return pieces.key_of(self.image.image.layers, self.image.image.env)

    def files(self) -> Files:
        return files_of(self.image.layers)

    def look_inside(self) -> BaseImage:
        """For a host with no engine that has it."""
        image = self.image.image
        if image.platform != str(self.platform):
            message = f"The base {self.name} is for {image.platform}."
            raise InputError(message, f"Use one for {self.platform}.")
        found = read_base(self.name, probe(self.files(), image.env), image.env, image.user)
        return replace(found, platform=self.platform)

    def read(self, layer: Layer, meter: Meter) -> Source:
        """Returns the layer's tar archive."""

        def chunks() -> Iterator[bytes]:
            for chunk in blob_of(layer, self.bases.network):
                meter.advance(self.name, len(chunk))
                yield chunk

        return decompressed(Stream(chunks()))

    def _in_registry(self) -> StoredImage | None:
        pinned = self.bases.pinned_name(self.name, self.platform)
        if "@" not in pinned or self.bases.offline:
            return None
        key = f"{pinned} {self.platform}"
        if found := stored_image(key):
            return found
        try:
            found = self._describe(Reference.parse(pinned))
        except ImagesmithError:
            if self.bases.engine() is None:
                raise
            return None
        found.save(key)
        return found

    def _describe(self, reference: Reference) -> StoredImage:
        with opened(reference, self.bases.network) as registry:
            manifest = registry.document(reference.version, True)
            if "manifests" in manifest:
                digest = platform_digest(manifest["manifests"], str(self.platform))
                manifest = registry.document(digest, True)
            config = registry.document(manifest["config"]["digest"], False)
            pairs = zip(manifest["layers"], config["rootfs"]["diff_ids"], strict=True)
            layers = tuple(
                Layer(
                    "the base",
                    each["digest"],
                    each["size"],
                    diff_id,
                    (),
                    reference.name,
                    _type(each),
                )
                for each, diff_id in pairs
            )
        return StoredImage(as_bytes(config), layers)

    def _list(self, layers: list[Layer]) -> None:
        engine, held = self.bases.engine(), self.bases.at_hand(self.name, self.platform)
        if engine and held:
            self._read_saved(engine, held[1].id, list_layer)
        layers = [layer for layer in layers if not is_listed(layer.diff_id)]
        meter = Meter("reading", self.report)
        meter.expect(sum(layer.size for layer in layers))
        for layer in layers:
            if list_layer(chunks_of(self.read(layer, meter))) != layer.diff_id:
                message = f"A layer of the base {self.name} does not match its digest."
                raise HostError(message, "Check the registry and any mirror of it.", "wrong-digest")

    def _from_engine(self) -> StoredImage:
        engine = self.bases.engine()
        if engine is None:
            raise HostError(
                f"The base {self.name} was found in no registry, and no engine answers.",
                "Check its name, and your access to its registry.",
            )
        _, image = self.bases.fetch(engine, self.name, self.platform)
        key = f"base {image.id}"
        found = stored_image(key)
        if found and all(is_listed(layer.diff_id) for layer in found.layers):
            return found
        layers: dict[str, Layer] = {}

        def keep(chunks: Iterator[bytes]) -> None:
            layer = _stored_layer(chunks)
            layers[layer.diff_id] = layer

        config = self._read_saved(engine, image.id, keep)
        found = StoredImage(config, tuple(layers[diff_id] for diff_id in image.layers))
        found.save(key)
        return found

    def _read_saved(
        self, engine: Engine, image_id: str, take: Callable[[Iterator[bytes]], object]
    ) -> bytes:
        """Gives each uncompressed layer to `take`, and returns the config."""
        self.report(f"reading {self.name}")
        documents = {}
        with closing(engine.save(image_id)) as saved:
            for member, data in tar_members(Stream(saved), needs_end=False):
                if not (member.isreg() and _SAVED_PART.fullmatch(member.name)):
                    continue
                head = data.read(512)
                whole = Slice(data, member.size, head)
                if head.lstrip().startswith((b"{", b"[")) and b"\0" not in head:
                    documents[member.name] = whole.read(member.size)
                else:
                    take(chunks_of(decompressed(whole)))
        return documents[json.loads(documents["manifest.json"])[0]["Config"]]


def _stored_layer(chunks: Iterator[bytes]) -> Layer:
    def write(tar: TarWriter) -> str:
        def copied() -> Iterator[bytes]:
            for chunk in chunks:
                tar.write(chunk)
                yield chunk

        return list_layer(copied())

    piece, diff_id = pieces.new_piece(pieces.key_of("base"), write, tar_writer.fast)
    digest = sha256()
    for chunk in piece.chunks():
        digest.update(chunk)
    return Layer("the base", f"sha256:{digest.hexdigest()}", piece.size, diff_id, (piece,))


def _type(descriptor: Any) -> str:
    """Docker's name for a layer's type has an equal among OCI's."""
    kind = str(descriptor["mediaType"])
    return GZIP_LAYER if kind.endswith("gzip") else ZSTD_LAYER if kind.endswith("zstd") else kind
