"""Locks each base image by its digest, and finds the locked one in an engine."""

import hashlib
import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from imagesmith._util.network import Network
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.model.errors import HostError, ImagesmithError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.plan.base_image import BaseImage, assume_base
from imagesmith.resolve.lockfile import Base, Lock, LockFile
from imagesmith.resolve.system.base_image import default_base, find_image
from imagesmith.resolve.system.debian import own_base


@dataclass
class BaseLock:
    """The base images in a lock. `engine` returns the container engine, or None without one."""

    lock: LockFile
    engine: Callable[[], Engine | None]
    network: Network
    progress: Progress
    offline: bool
    _unreachable: set[str] = field(default_factory=set)

    def pin(self, name: str, platform: Platform) -> Base | None:
        """Returns the base's entry in the lock, and makes that from the engine or the registry.

        Returns None if the base needs no entry, or if none can be made.
        """
        entry = self._locked(name, platform)
        if entry or self.lock.frozen or "@" in name or name == own_base(platform):
            return entry
        engine = self.engine()
        image = engine.image(name) if engine else None
        if image:
            entry = _entry_of(name, image)
        if entry is None or (self.lock.upgrade and entry.digest):
            entry = self._entry_from_registry(name, platform) or entry
        if entry:
            self.lock.put(_bases, _key(name, platform), entry)
        return entry

    def pinned_name(self, name: str, platform: Platform) -> str:
        """Locks the base, and returns NAME@DIGEST, or the plain name if it has no digest."""
        entry = self.pin(name, platform)
        if entry and entry.digest:
            return f"{name}@{entry.digest}"
        return name

    def at_hand(self, name: str, platform: Platform) -> tuple[str, Image] | None:
        """Returns the locked image, if the engine has it, with the name that it has there."""
        engine = self.engine()
        if engine is None:
            return None
        entry = self._locked(name, platform)
        image = engine.image(name)
        if image and (entry is None or _content_hash(image) == entry.content):
            return name, image
        if entry is None or not entry.digest:
            return None
        by_digest = _with_digest(name, entry.digest)
        image = engine.image(by_digest)
        return (by_digest, image) if image else None

    def fetch(self, engine: Engine, name: str, platform: Platform) -> tuple[str, Image]:
        """Gets the locked image into the engine, and returns it with its name there.

        If the locked image cannot be had, the lock takes the image that has this name now.
        """
        entry = self.pin(name, platform) if self.lock.upgrade else self._locked(name, platform)
        local = self.at_hand(name, platform)
        if not local and entry and entry.digest and not self.offline:
            self.progress.notice(f"Pulling {name}@{entry.digest}.")
            with suppress(EngineError):
                engine.pull(_with_digest(name, entry.digest), str(platform))
            local = self.at_hand(name, platform)
        if not local:
            local = name, self._take_current_image(engine, name, platform, entry)
        self.pin(name, platform)
        return local

    def pulled(self, name: str, platform: Platform) -> tuple[str, Image] | None:
        """Pulls a base so that it can be locked. Returns None if that is needless or fails."""
        engine = self.engine()
        if engine and not self.lock.frozen and (self.pin(name, platform) or "@" in name):
            with suppress(HostError):
                return self.fetch(engine, name, platform)
        return None

    def fetched(self, engine: Engine, base: BaseImage) -> tuple[BaseImage, Image]:
        """Does as `fetch`, but returns `base` with its name in the engine and its digest."""
        name, image = self.fetch(engine, base.name, base.platform)
        digest = self.locked_digest(base.name, base.platform)
        return replace(base, name=name, locked_as=base.name, digest=digest), image

    def locked_digest(self, name: str, platform: Platform) -> str | None:
        """Returns the digest that the lock has for a base, or None. It looks nothing up."""
        entry = self._locked(name, platform)
        return entry.digest if entry else None

    def default(self, engine: Engine, platform: Platform) -> BaseImage:
        """Gets Debian's slim image as it is locked. A host that cannot pull it makes a Debian."""
        base = assume_base(None, platform)
        if self._locked(base.name, platform):
            try:
                self.fetch(engine, base.name, platform)
                return base
            except ImagesmithError:
                if self.lock.frozen:
                    raise
        return default_base(engine, self.network, self.progress, platform)

    def _locked(self, name: str, platform: Platform) -> Base | None:
        """Returns the entry that the lock has for a base, or None."""
        return self.lock.get(_bases, _key(name, platform))

    def _take_current_image(
        self, engine: Engine, name: str, platform: Platform, entry: Base | None
    ) -> Image:
        """Returns the image that has this name now, and puts it in place of a lost locked image."""
        if entry and self.lock.frozen:
            raise UnsatisfiableError(
                f"The {name} that {self.lock.path} holds is not here, and could not be pulled.",
                "Load that image, or leave out --locked to take the one that is here.",
                "lock-outdated",
            )
        image = find_image(engine, name, self.progress, self.offline, platform)
        if entry and _content_hash(image) != entry.content:
            self.progress.notice(
                f"The locked {name} cannot be found or pulled. "
                "The lock now has the one that is here."
            )
            self.lock.put(_bases, _key(name, platform), _entry_of(name, image))
        return image

    def _entry_from_registry(self, name: str, platform: Platform) -> Base | None:
        """Makes an entry from the base's manifest in its registry. None if that cannot be read."""
        from imagesmith.oci.manifest import follow  # these are slow to import
        from imagesmith.oci.registry import Registry

        if self.offline or name in self._unreachable:
            return None
        try:
            reference = Reference.parse(name)
            with closing(Registry(reference, self.network)) as registry:
                manifest = registry.manifest(reference.version)
                if manifest is None:
                    raise registry.missing()
                image = follow(manifest.document, registry.document, str(platform))
            return Base(digest=manifest.digest, content=_content_hash(image))
        except (ImagesmithError, ValueError, KeyError, TypeError) as error:
            self._unreachable.add(name)
            self.progress.notice(f"The digest of {name} could not be looked up. {error}")
            return None


def _bases(lock: Lock) -> dict[str, Base]:
    """Returns the lock's section for base images."""
    return lock.bases


def _key(name: str, platform: Platform) -> str:
    """Returns a base's key in the lock. On amd64 it is the plain name."""
    return name if platform == AMD64 else f"{name} {platform}"


def _with_digest(name: str, digest: str) -> str:
    """Returns REPOSITORY@DIGEST for an image's name, without its tag."""
    repository = re.sub(r":[\w.-]+$", "", name)
    return f"{repository}@{digest}"


def _content_hash(image: Image) -> str:
    """Hashes an image's layers, variables and user, which are the same in every engine."""
    content = [image.layers, sorted(image.env.items()), image.user]
    return hashlib.sha256(ascii(content).encode()).hexdigest()


def _entry_of(name: str, image: Image) -> Base:
    """Makes the lock's entry for an image in the engine, with its digest if that is known."""
    repository = Reference.parse(name).name
    for reference in map(Reference.parse, image.digests):
        if reference.name == repository:
            return Base(digest=reference.version, content=_content_hash(image))
    return Base(digest=None, content=_content_hash(image))
