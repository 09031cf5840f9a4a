"""Remembers which config each manifest or index names.

Docker's containerd store knows an image by that document's digest, and tells the config's digest
only by saving the whole image. A digest is a hash, so what is remembered here never changes.
"""

from imagesmith._util import disk_cache


def remember(document_digest: str, platform: str, config_digest: str) -> None:
    """Stores the digest of the config that a manifest or an index names for a platform."""
    disk_cache.store(_key(document_digest, platform), config_digest.encode())


def recall(document_digest: str, platform: str) -> str | None:
    """Returns the config digest that `remember` has stored, or None."""
    stored = disk_cache.load(_key(document_digest, platform))
    return stored.decode() if stored else None


def _key(document_digest: str, platform: str) -> str:
    return f"configs/{document_digest.removeprefix('sha256:')}-{platform.replace('/', '-')}"
