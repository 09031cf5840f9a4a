"""A small client for the OCI distribution API. Manifests stay bytes, so digests stay valid."""

import hashlib
import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import httpx
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from imagesmith._util import disk_cache
from imagesmith._util.network import Network
from imagesmith.model.errors import HostError, InputError
from imagesmith.oci.manifest import INDEX_TYPES, MANIFEST, MANIFEST_TYPES
from imagesmith.oci.reference import Reference
from imagesmith.oci.transport import Transport

EMPTY = "application/vnd.oci.empty.v1+json"
_ACCEPT = {"Accept": ", ".join((*INDEX_TYPES, *MANIFEST_TYPES))}
_MAX_DOCUMENT = 16 << 20
_TAGS_A_PAGE = 1000
_UNSUPPORTED = (400, 404, 405, 406, 501)
_IMMUTABLE = re.compile("immutab|cannot be overwritten|is locked", re.IGNORECASE)


def digest_of(data: bytes) -> str:
    """Returns the digest of the data, as `sha256:HEX`."""
    return "sha256:" + hashlib.sha256(data).hexdigest()


def as_bytes(document: object) -> bytes:
    """Returns a document as compact JSON with sorted keys, so equal documents give equal bytes."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Manifest:
    """A manifest, an index or a small blob, in the exact bytes that its digest is of."""

    data: bytes
    media_type: str

    @cached_property
    def digest(self) -> str:
        return digest_of(self.data)

    @cached_property
    def document(self) -> Any:
        """Returns the parsed JSON."""
        return json.loads(self.data)

    @property
    def declared_type(self) -> str:
        """Returns the media type that the document states, or else the type that it came with."""
        return str(self.document.get("mediaType") or self.media_type)

    @property
    def descriptor(self) -> dict[str, Any]:
        """Returns the entry with which another document refers to this manifest."""
        return {"mediaType": self.declared_type, "digest": self.digest, "size": len(self.data)}

    @property
    def config_digest(self) -> str | None:
        """Returns the digest of the manifest's config, or None for an index."""
        if "manifests" in self.document:
            return None
        config = self.document.get("config")
        return str(config["digest"]) if config else None


class ImmutableTagError(HostError):
    """The tag exists, and the registry lets none be overwritten."""


class _UploadGoneError(HostError):
    """An upload must start anew: a request that was sent again found it gone, or half filled."""


@dataclass(frozen=True)
class _RepeatableBody:
    """The body of a request, which can be read again if the request has to be repeated."""

    chunks: Callable[[], Iterator[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return self.chunks()


class Registry:
    """A client for one repository. A malformed answer raises ValueError, KeyError or TypeError."""

    def __init__(self, reference: Reference, network: Network, pushes: bool = False) -> None:
        self.reference = reference
        self.transport = Transport(reference, network, pushes)
        self._pushes = pushes
        self._has_push_right = False

    def close(self) -> None:
        """Closes the connections to the registry."""
        self.transport.close()

    def document(self, version: str, is_manifest: bool) -> Any:
        """Fetches and parses a manifest or a JSON blob. Raises InputError if it is not there."""
        fetched = self._read("manifests" if is_manifest else "blobs", version)
        if fetched is None:
            raise self.missing(version)
        return fetched.document

    def manifest(self, version: str) -> Manifest | None:
        """Returns the manifest that a tag or digest names now, or None if there is none.

        Docker Hub limits GET requests, and not HEAD. So this asks with HEAD, and fetches only a
        manifest that no run has cached before.
        """
        path = _checked_path("manifests", version)
        with self.transport.request("HEAD", path, _ACCEPT) as reply:
            if self._is_absent(reply):
                return None
            digest = reply.headers.get("Docker-Content-Digest", "") if reply.is_success else ""
        if digest and ":" in version:  # it was asked for by digest
            digest = version
        return _cached(digest) or self._read("manifests", version)

    def listed_manifest(self, digest: str) -> Manifest | None:
        """Returns a manifest from the cache, or else from the registry.

        Use it for a digest that the registry has just listed: it does not ask whether a cached
        manifest is still there.
        """
        return _cached(digest) or self._read("manifests", digest)

    def listed_document(self, digest: str, is_manifest: bool) -> Any:
        """Returns a parsed manifest or JSON blob from the cache, or else from the registry."""
        if cached := _cached(digest):
            return cached.document
        return self.document(digest, is_manifest)

    def small_blob(self, digest: str) -> bytes | None:
        """Returns a blob of at most 16 MB from the cache or the registry, or None if absent."""
        blob = _cached(digest) or self._read("blobs", digest)
        return blob.data if blob else None

    def blob(self, digest: str) -> Generator[bytes, None, None]:
        """Yields the bytes of a blob as they arrive. It does not check them against the digest."""
        with self.transport.request("GET", _checked_path("blobs", digest)) as reply:
            if reply.status_code == 404:
                raise self.missing(digest)
            self._require_status(reply, 200)
            yield from reply.iter_raw(1 << 20)

    def tags(self) -> list[str]:
        """Lists all tags of the repository.

        A registry does not have to send a Link header. So after a full last page, this asks for
        the tags that follow the last name.
        """
        tags: dict[str, None] = {}  # an ordered set
        query: dict[str, str | int] = {"n": _TAGS_A_PAGE}
        end_statuses: tuple[int, ...] = (404,)
        while True:
            count_before = len(tags)
            last_page = []
            for page in self._pages(f"tags/list?{urlencode(query)}", end_statuses):
                last_page = [str(tag) for tag in page["tags"] or ()]
                tags |= dict.fromkeys(last_page)
            if len(last_page) != _TAGS_A_PAGE or len(tags) == count_before:
                return list(tags)
            query["last"] = last_page[-1]
            end_statuses = _UNSUPPORTED  # a registry that sends links may refuse `last`

    def referrers(self, digest: str) -> list[Any] | None:
        """Lists the descriptors of the artifacts, such as signatures, that refer to a manifest.

        Returns None if the registry has no referrers API.
        """
        pages = list(self._pages(_checked_path("referrers", digest), _UNSUPPORTED))
        if not pages:
            return None
        descriptors: list[Any] = []
        for page in pages:
            descriptors += page.get("manifests") or ()
        return descriptors

    def require_push(self) -> None:
        """Raises HostError unless the user may push to the repository. It asks only once."""
        if not self._has_push_right:
            with self.transport.request("POST", "blobs/uploads/", content=b"") as reply:
                self._require_status(reply, 202)
            self._has_push_right = True

    def put_blob(self, data: bytes, media_type: str) -> dict[str, Any]:
        """Uploads `data` as a blob, and returns the blob's descriptor."""
        digest = digest_of(data)
        self.upload(digest, len(data), lambda: iter([data]))
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    @retry(
        retry=retry_if_exception_type(_UploadGoneError), stop=stop_after_attempt(3), reraise=True
    )
    def upload(
        self,
        digest: str,
        size: int,
        chunks: Callable[[], Iterator[bytes]],
        mount_from: str | None = None,
    ) -> None:
        """Sends a blob, unless it is there or can be mounted from another repository."""
        with self.transport.request("HEAD", _checked_path("blobs", digest)) as reply:
            if reply.status_code == 200:
                return
        location = self._begin_upload(digest, mount_from)
        if location is None:
            return
        address = str(location.copy_add_param("digest", digest))
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        with self.transport.request("PUT", address, headers, _RepeatableBody(chunks)) as reply:
            if reply.status_code in (400, 404, 416):
                refusal = self.transport.refusal(reply).finding
                raise _UploadGoneError(refusal.message, refusal.remedy)
            self._require_status(reply, 201)

    def _begin_upload(self, digest: str, mount_from: str | None) -> httpx.URL | None:
        """Returns the address to send a blob to, or None if the registry has mounted the blob."""
        if mount_from:
            query = urlencode({"mount": digest, "from": mount_from})
            with self.transport.request("POST", f"blobs/uploads/?{query}", content=b"") as reply:
                if reply.status_code == 201:
                    return None
                if reply.status_code == 202:
                    return reply.url.join(reply.headers["Location"])
            # Some registries refuse a mount that they could ignore.
        with self.transport.request("POST", "blobs/uploads/", content=b"") as reply:
            self._require_status(reply, 202)
            return reply.url.join(reply.headers["Location"])

    def put_manifest(self, version: str, manifest: Manifest) -> bool:
        """Uploads a manifest under a tag or a digest.

        Returns True if the registry itself lists the manifest as a referrer of its subject.
        """
        path = _checked_path("manifests", version)
        headers = {"Content-Type": manifest.declared_type}
        with self.transport.request("PUT", path, headers, manifest.data) as reply:
            if reply.status_code not in (200, 201, 202):
                refusal = self.transport.refusal(reply)
                if _IMMUTABLE.search(refusal.explanation):
                    raise ImmutableTagError(
                        str(refusal), "Allow that tag to be overwritten.", "tag-immutable"
                    )
                raise refusal
            _store_in_cache(manifest)
            return "OCI-Subject" in reply.headers

    def delete(self, digest: str) -> bool:
        """Tries to delete a manifest, and returns True if it is gone. Many registries refuse."""
        with self.transport.request("DELETE", _checked_path("manifests", digest)) as reply:
            if reply.status_code not in (*_UNSUPPORTED, 401, 403):
                self._require_status(reply, 200, 202, 204)
            return reply.status_code in (200, 202, 204, 404)

    def remove_tag(self, tag: str) -> None:
        """Takes a tag off its image, and leaves the image in the registry.

        Few registries can delete a tag, and some delete its image with it. So the tag is moved to
        an empty artifact of its own, which is then deleted where that is allowed.
        """
        empty = self.put_blob(b"{}", EMPTY)
        fields = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "artifactType": "application/vnd.imagesmith.removed",
            "config": empty,
            "layers": [empty],
            "annotations": {"tag": tag},
        }
        placeholder = Manifest(as_bytes(fields), MANIFEST)
        try:
            self.put_manifest(tag, placeholder)
        except ImmutableTagError:
            if not self.delete(tag) or self.manifest(tag):
                raise
        else:
            self.delete(placeholder.digest)

    def missing(self, version: str | None = None) -> InputError:
        """Returns the error for a tag or digest that the repository does not have."""
        reference = self.reference
        message = f"{reference.host} has no {reference.repository} {version or reference.version}."
        return InputError(message, "Check the name.")

    def _read(self, kind: str, version: str) -> Manifest | None:
        """Fetches a manifest or a small blob, and caches it. Returns None if it is not there.

        `kind` is `manifests` or `blobs`. If `version` is a digest, the content must match it.
        """
        with self.transport.request("GET", _checked_path(kind, version), _ACCEPT) as reply:
            if self._is_absent(reply):
                return None
            self._require_status(reply, 200)
            media_type = reply.headers.get("Content-Type", "").partition(";")[0]
            fetched = Manifest(_limited_body(reply), media_type)
        algorithm, _, expected = version.partition(":")
        is_digest = version.startswith(("sha256:", "sha512:"))
        if is_digest and hashlib.new(algorithm, fetched.data).hexdigest() != expected:
            raise ValueError(f"{version[:19]} does not match its digest")
        _store_in_cache(fetched)
        return fetched

    def _is_absent(self, reply: httpx.Response) -> bool:
        """Returns True if the reply means that the requested object does not exist.

        Some registries deny a read of a missing object, even to an account that may push.
        """
        if reply.status_code in (401, 403) and self._pushes:
            self.require_push()
            return True
        return reply.status_code == 404

    def _pages(self, path: str, absent_statuses: tuple[int, ...]) -> Iterator[Any]:
        """Yields each parsed page of a listing, and follows the Link headers.

        Yields nothing if the first reply has one of `absent_statuses`.
        """
        seen: set[str] = set()
        while path not in seen:
            seen.add(path)
            with self.transport.request("GET", path) as reply:
                is_first = len(seen) == 1
                if is_first and (reply.status_code in absent_statuses or self._is_absent(reply)):
                    return
                self._require_status(reply, 200)
                yield json.loads(_limited_body(reply))
                if next_link := reply.links.get("next"):
                    path = str(reply.url.join(next_link["url"]))

    def _require_status(self, reply: httpx.Response, *statuses: int) -> None:
        """Raises RefusedError unless the reply has one of these HTTP statuses."""
        if reply.status_code not in statuses:
            raise self.transport.refusal(reply)


def _cached(digest: str) -> Manifest | None:
    """Returns the manifest or small blob with this digest from the cache, or None."""
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        return None
    stored = disk_cache.load(f"fetched/registry/{digest[7:]}")
    if stored is None:
        return None
    media_type, _, data = stored.partition(b"\n")
    return Manifest(data, media_type.decode())


def _store_in_cache(manifest: Manifest) -> None:
    """Stores a manifest or a small blob in the cache, under its digest."""
    content = f"{manifest.media_type}\n".encode() + manifest.data
    disk_cache.store(f"fetched/registry/{manifest.digest[7:]}", content)


def _checked_path(kind: str, version: str) -> str:
    """Returns the path `kind/version`. Raises ValueError if `version` is no tag or digest."""
    if not re.fullmatch(r"\w[\w.:-]*", version, re.ASCII):
        raise ValueError("a digest or tag is malformed")
    return f"{kind}/{version}"


def _limited_body(reply: httpx.Response) -> bytes:
    """Returns the body of the reply. Raises ValueError if it is larger than 16 MB."""
    data = b""
    for chunk in reply.iter_bytes(1 << 20):
        data += chunk
        if len(data) > _MAX_DOCUMENT:
            raise ValueError("a document is too large")
    return data


@contextmanager
def opened(reference: Reference, network: Network, pushes: bool = False) -> Iterator[Registry]:
    """Yields a client for the repository. A malformed answer in the block raises HostError."""
    with closing(Registry(reference, network, pushes)) as registry, well_formed(reference):
        yield registry


@contextmanager
def well_formed(reference: Reference) -> Iterator[None]:
    """Turns the errors that a registry's malformed answer causes in the block into a HostError."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise HostError(
            f"{reference.host} gave an answer that is malformed: {error}.",
            "Check that it is a container registry, and try again.",
        ) from error
