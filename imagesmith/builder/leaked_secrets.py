"""Finds out whether the user's own Dockerfile has left a build secret in a layer of its image."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from urllib.parse import quote

from imagesmith._util import disk_cache
from imagesmith._util.secret_traces import Search, traces_of
from imagesmith.config.build_inputs import Secret
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.oci.image import Image
from imagesmith.scan.archives import tar_members
from imagesmith.scan.sources import Stream, chunks_of, decompressed
from imagesmith.scan.window import DamagedError, Source


def leaked_secrets(
    engine: Engine, image: Image, secrets: Sequence[Secret], base_layers: Collection[str]
) -> list[str]:
    """Returns the path at which each secret was mounted, for those that a new layer holds.

    The answer for each layer is cached by the secret's name. So a layer is read only once, and one
    that holds an earlier value of the secret is still known.
    """
    new_layers = [digest for digest in image.layers if digest not in base_layers]
    answers: dict[tuple[str, str], bytes | None] = {}
    for digest in new_layers:
        for secret in secrets:
            answers[digest, secret.name] = disk_cache.load(_cache_key(digest, secret.name))

    unknown = [pair for pair, answer in answers.items() if not answer]
    if unknown:
        traces = {secret.name: traces_of(secret.value) for secret in secrets}
        wanted = {digest for digest, _ in unknown}
        names_by_layer = _search_layers(engine, image, wanted, traces)
        for digest, name in unknown:
            answer = json.dumps(name in names_by_layer[digest]).encode()
            answers[digest, name] = answer
            disk_cache.store(_cache_key(digest, name), answer)
    names = {name for (_, name), answer in answers.items() if answer == b"true"}
    return [secret.mount_path for secret in secrets if secret.name in names]


def _cache_key(digest: str, name: str) -> str:
    """Returns the key under which the cache says whether a layer holds the secret of this name."""
    return f"leaked-secrets/{digest.removeprefix('sha256:')}-{quote(name, safe='')}"


def _search_layers(
    engine: Engine, image: Image, wanted: Collection[str], traces: Mapping[str, set[bytes]]
) -> dict[str, set[str]]:
    """Has the engine save the image, and returns the names of the secrets in each wanted layer."""
    skipped = {digest.removeprefix("sha256:") for digest in image.layers if digest not in wanted}
    names_by_layer = {}
    with closing(engine.save(image.id)) as chunks, suppress(DamagedError):
        for member, part in tar_members(Stream(chunks), needs_end=True):
            if (
                member.isreg()
                and member.name.rpartition("/")[2].removesuffix(".tar") not in skipped
            ):
                search = Search(dict(traces))
                digest = Stream(_searched(decompressed(part), search), hashed=True).digest()
                names_by_layer[digest] = search.names
            if names_by_layer.keys() >= set(wanted):
                return names_by_layer
    raise EngineError("The image could not be searched for its secrets.", "Build it again.")


def _searched(source: Source, search: Search) -> Iterator[bytes]:
    """Yields the bytes of a source, and gives them to the search on the way."""
    for chunk in chunks_of(source):
        search.read(chunk)
        yield chunk
