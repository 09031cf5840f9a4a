"""A small client for the OCI distribution API. It keeps manifests as bytes, as digests demand."""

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
    return "sha256:" + hashlib.sha256(data).hexdigest()


def as_bytes(document: object) -> bytes:
    """The same bytes for the same document."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Manifest:
    data: bytes
    media_type: str

    @cached_property
    def digest(self) -> str:
        return digest_of(self.data)

    @cached_property
    def document(self) -> Any:
        return json.loads(self.data)

    @property
    def own_type(self) -> str:
        """What it says of itself counts for more than the Content-Type that it came with."""
        return str(self.document.get("mediaType") or self.media_type)

    @property
    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.own_type, "digest": self.digest, "size": len(self.data)}

    @property
    def config_digest(self) -> str | None:
        """An index has none."""
        config = None if "manifests" in self.document else self.document.get("config")
        return str(config["digest"]) if config else None


class ImmutableTagError(HostError):
    """The tag exists, and the registry lets none be overwritten."""


class _UploadGoneError(HostError):
    """A request that is sent again may find its upload gone, or half filled."""


@dataclass(frozen=True)
class _Repeatable:
    """The body of a request that may have to be sent again."""

    chunks: Callable[[], Iterator[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return self.chunks()


class Registry:
    """One repository. A malformed answer raises ValueError, KeyError or TypeError."""

    def __init__(self, reference: Reference, network: Network, pushes: bool = False) -> None:
        self.reference, self.transport = reference, Transport(reference, network, pushes)
        self._pushes, self._may_push = pushes, False

    def close(self) -> None:
        self.transport.close()

    def document(self, version: str, is_manifest: bool) -> Any:
        found = self._read("manifests" if is_manifest else "blobs", version)
        if found is None:
            raise self.missing(version)
        return found.document

    def manifest(self, version: str) -> Manifest | None:
        """Docker Hub meters GET, and not HEAD. So each manifest is fetched once, by any run."""
        with self.transport.request("HEAD", _path("manifests", version), _ACCEPT) as reply:
            if self._is_absent(reply):
                return None
            digest = reply.headers.get("Docker-Content-Digest", "") if reply.is_success else ""
        return _kept(version if ":" in version and digest else digest) or self._read(
            "manifests", version
        )

    def listed_manifest(self, digest: str) -> Manifest | None:
        """One that the registry has just listed, and so need not be asked about."""
        return _kept(digest) or self._read("manifests", digest)

    def listed_document(self, digest: str, is_manifest: bool) -> Any:
        """As `document`, but fetched once, by any run."""
        kept = _kept(digest)
        return kept.document if kept else self.document(digest, is_manifest)

    def small_blob(self, digest: str) -> bytes | None:
        found = _kept(digest) or self._read("blobs", digest)
        return found.data if found else None

    def blob(self, digest: str) -> Generator[bytes, None, None]:
        with self.transport.request("GET", _path("blobs", digest)) as reply:
            if reply.status_code == 404:
                raise self.missing(digest)
            self._require(reply, 200)
            yield from reply.iter_raw(1 << 20)

    def tags(self) -> list[str]:
        """A registry need send no Link header, so a full last page is followed up by name."""
        found: dict[str, None] = {}
        query: dict[str, str | int] = {"n": _TAGS_A_PAGE}
        while True:
            before, last_page = len(found), []
            absent = _UNSUPPORTED if found else (404,)  # one that sends links may refuse a name
            for page in self._pages(f"tags/list?{urlencode(query)}", absent):
                last_page = [str(tag) for tag in page["tags"] or ()]
                found |= dict.fromkeys(last_page)
            if len(last_page) != _TAGS_A_PAGE or len(found) == before:
                return list(found)
            query["last"] = last_page[-1]

    def referrers(self, digest: str) -> list[Any] | None:
        """None if the registry lacks that API."""
        pages = list(self._pages(_path("referrers", digest), _UNSUPPORTED))
        return [entry for page in pages for entry in page.get("manifests") or ()] if pages else None

    def require_push(self) -> None:
        if not self._may_push:
            with self.transport.request("POST", "blobs/uploads/", content=b"") as reply:
                self._require(reply, 202)
            self._may_push = True

    def put_blob(self, data: bytes, media_type: str) -> dict[str, Any]:
        """Returns its descriptor."""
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
        with self.transport.request("HEAD", _path("blobs", digest)) as reply:
            if reply.status_code == 200:
                return
        place = self._begin_upload({"mount": digest, "from": mount_from} if mount_from else {})
        if place is None:
            return
        address = str(place.copy_add_param("digest", digest))
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        with self.transport.request("PUT", address, headers, _Repeatable(chunks)) as reply:
            if reply.status_code in (400, 404, 416):
                refusal = self.transport.refusal(reply).finding
                raise _UploadGoneError(refusal.message, refusal.remedy)
            self._require(reply, 201)

    def _begin_upload(self, query: dict[str, str]) -> httpx.URL | None:
        """None if the blob has been mounted."""
        path = f"blobs/uploads/?{urlencode(query)}" if query else "blobs/uploads/"
        with self.transport.request("POST", path, content=b"") as reply:
            if reply.status_code == 201 and query:
                return None
            if reply.status_code == 202 or not query:
                self._require(reply, 202)
                return reply.url.join(reply.headers["Location"])
        return self._begin_upload({})  # some registries refuse a mount that they could ignore

    def put_manifest(self, version: str, manifest: Manifest) -> bool:
        """Returns whether the registry itself lists it as a referrer of its subject."""
        path, headers = _path("manifests", version), {"Content-Type": manifest.own_type}
        with self.transport.request("PUT", path, headers, manifest.data) as reply:
            if reply.status_code not in (200, 201, 202):
                refusal = self.transport.refusal(reply)
                if _IMMUTABLE.search(refusal.said):
                    raise ImmutableTagError(
                        str(refusal), "Allow that tag to be overwritten.", "tag-immutable"
                    )
                raise refusal
            _keep(manifest)
            return "OCI-Subject" in reply.headers

    def delete(self, digest: str) -> bool:
        """Returns whether it is gone. Many registries delete nothing."""
        with self.transport.request("DELETE", _path("manifests", digest)) as reply:
            if reply.status_code not in (*_UNSUPPORTED, 401, 403):
                self._require(reply, 200, 202, 204)
            return reply.status_code in (200, 202, 204, 404)

    def remove_tag(self, tag: str) -> None:
        """Few registries delete a tag, and some delete its image with it. So the tag is moved to an
        empty artifact of its own, which is then deleted where that is allowed."""
        empty = self.put_blob(b"{}", EMPTY)
        fields = {"schemaVersion": 2, "mediaType": MANIFEST, "config": empty, "layers": [empty]}
        fields |= {
            "artifactType": "application/vnd.imagesmith.removed",
            "annotations": {"tag": tag},
        }
        stone = Manifest(as_bytes(fields), MANIFEST)
        try:
            self.put_manifest(tag, stone)
        except ImmutableTagError:
            if not self.delete(tag) or self.manifest(tag):
                raise
        else:
            self.delete(stone.digest)

    def missing(self, version: str | None = None) -> InputError:
        where = self.reference
        return InputError(
            f"{where.host} has no {where.repository} {version or where.version}.", "Check the name."
        )

    def _read(self, kind: str, version: str) -> Manifest | None:
        """Checked against its digest, if it is asked for by one."""
        with self.transport.request("GET", _path(kind, version), _ACCEPT) as reply:
            if self._is_absent(reply):
                return None
            self._require(reply, 200)
            found = Manifest(_body(reply), reply.headers.get("Content-Type", "").partition(";")[0])
        algorithm, _, expected = version.partition(":")
        is_digest = version.startswith(("sha256:", "sha512:"))
        if is_digest and hashlib.new(algorithm, found.data).hexdigest() != expected:
            raise ValueError(f"{version[:19]} does not match its digest")
        _keep(found)
        return found

    def _is_absent(self, reply: httpx.Response) -> bool:
        """Some registries deny a read of what is not there, even to an account that may push."""
        if reply.status_code in (401, 403) and self._pushes:
            self.require_push()
            return True
        return reply.status_code == 404

    def _pages(self, path: str, absent: tuple[int, ...]) -> Iterator[Any]:
        seen: set[str] = set()
        while path not in seen:
            seen.add(path)
            with self.transport.request("GET", path) as reply:
                if len(seen) == 1 and (reply.status_code in absent or self._is_absent(reply)):
                    return
                self._require(reply, 200)
                yield json.loads(_body(reply))
                if following := reply.links.get("next"):
                    path = str(reply.url.join(following["url"]))

    def _require(self, reply: httpx.Response, *statuses: int) -> None:
        if reply.status_code not in statuses:
            raise self.transport.refusal(reply)


def _kept(digest: str) -> Manifest | None:
    is_digest = re.fullmatch("sha256:[0-9a-f]{64}", digest)
    stored = disk_cache.load(f"fetched/registry/{digest[7:]}") if is_digest else None
    if stored is None:
        return None
    media_type, _, data = stored.partition(b"\n")
    return Manifest(data, media_type.decode())


def _keep(found: Manifest) -> None:
    disk_cache.store(
        f"fetched/registry/{found.digest[7:]}", f"{found.media_type}\n".encode() + found.data
    )


def _path(kind: str, version: str) -> str:
    if not re.fullmatch(r"\w[\w.:-]*", version, re.ASCII):
        raise ValueError("a digest or tag is malformed")
    return f"{kind}/{version}"


def _body(reply: httpx.Response) -> bytes:
    data = b""
    for chunk in reply.iter_bytes(1 << 20):
        data += chunk
        if len(data) > _MAX_DOCUMENT:
            raise ValueError("a document is too large")
    return data


@contextmanager
def opened(reference: Reference, network: Network, pushes: bool = False) -> Iterator[Registry]:
    with closing(Registry(reference, network, pushes)) as registry, well_formed(reference):
        yield registry


@contextmanager
def well_formed(reference: Reference) -> Iterator[None]:
    """Turns a malformed answer into an error for the user."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise HostError(
            f"{reference.host} gave an answer that is malformed: {error}.",
            "Check that it is a container registry, and try again.",
        ) from error
