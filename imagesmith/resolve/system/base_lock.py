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
    lock: LockFile
    engine: Callable[[], Engine | None]
    network: Network
    progress: Progress
    offline: bool
    _unreachable: set[str] = field(default_factory=set)

    def pin(self, name: str, platform: Platform) -> Base | None:
        """Returns its entry, which is made from the engine's image or else from the registry's."""
        key = _key(name, platform)
        entry = self.lock.get(_bases, key)
        if entry or self.lock.frozen or "@" in name or name == own_base(platform):
            return entry
        engine = self.engine()
        image = engine.image(name) if engine else None
        entry = _entry_of(name, image) if image else None
        if entry is None or (self.lock.upgrade and entry.digest):
            entry = self._in_registry(name, platform) or entry
        return entry and self.lock.put(_bases, key, entry)

    def pinned_name(self, name: str, platform: Platform) -> str:
        entry = self.pin(name, platform)
        return f"{name}@{entry.digest}" if entry and entry.digest else name

    def at_hand(self, name: str, platform: Platform) -> tuple[str, Image] | None:
        """Returns the locked image, if the engine has it, with the name that it has there."""
        engine, entry = self.engine(), self.lock.get(_bases, _key(name, platform))
        if engine is None:
            return None
        if (image := engine.image(name)) and (entry is None or _content(image) == entry.content):
            return name, image
        if (
            entry
            and entry.digest
            and (image := engine.image(pinned := f"{_repository(name)}@{entry.digest}"))
        ):
            return pinned, image
        return None

    def fetch(self, engine: Engine, name: str, platform: Platform) -> tuple[str, Image]:
        """Pulls the locked image. Where that is not to be had, the lock takes the one that is."""
        key = _key(name, platform)
        entry = self.pin(name, platform) if self.lock.upgrade else self.lock.get(_bases, key)
        found = self.at_hand(name, platform)
        if not found and entry and entry.digest and not self.offline:
            self.progress.notice(f"Pulling {name}@{entry.digest}.")
            with suppress(EngineError):
                engine.pull(f"{_repository(name)}@{entry.digest}", str(platform))
            found = self.at_hand(name, platform)
        if not found and entry and self.lock.frozen:
            raise UnsatisfiableError(
                f"The {name} that {self.lock.path} holds is not here, and could not be pulled.",
                "Load that image, or leave out --locked to take the one that is here.",
                "lock-outdated",
            )
        if not found:
            found = name, find_image(engine, name, self.progress, self.offline, platform)
            if entry and _content(found[1]) != entry.content:
                self.progress.notice(
                    f"The locked {name} cannot be found or pulled. "
                    "The lock now has the one that is here."
                )
                self.lock.put(_bases, key, _entry_of(name, found[1]))
        self.pin(name, platform)
        return found

    def pulled(self, name: str, platform: Platform) -> tuple[str, Image] | None:
        """Pulls it if that is of use to the lock, and if an engine and its registry answer."""
        engine = self.engine()
        if engine and not self.lock.frozen and (self.pin(name, platform) or "@" in name):
            with suppress(HostError):
                return self.fetch(engine, name, platform)
        return None

    def fetched(self, engine: Engine, base: BaseImage) -> tuple[BaseImage, Image]:
        name, image = self.fetch(engine, base.name, base.platform)
        entry = self.lock.get(_bases, _key(base.name, base.platform))
        return replace(
            base, name=name, locked_as=base.name, digest=entry.digest if entry else None
        ), image

    def default(self, engine: Engine, platform: Platform) -> BaseImage:
        """Debian's slim image, as it is locked. A host that cannot pull it makes its own."""
        base = assume_base(None, platform)
        if self.lock.get(_bases, _key(base.name, platform)):
            try:
                self.fetch(engine, base.name, platform)
                return base
            except ImagesmithError:
                if self.lock.frozen:
                    raise
        return default_base(engine, self.network, self.progress, platform)

    def _in_registry(self, name: str, platform: Platform) -> Base | None:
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
            return Base(digest=manifest.digest, content=_content(image))
        except (ImagesmithError, ValueError, KeyError, TypeError) as error:
            self._unreachable.add(name)
            self.progress.notice(f"The digest of {name} could not be looked up. {error}")
            return None


def _bases(lock: Lock) -> dict[str, Base]:
    return lock.bases


def _key(name: str, platform: Platform) -> str:
    return name if platform == AMD64 else f"{name} {platform}"


def _repository(name: str) -> str:
    return re.sub(r":[\w.-]+$", "", name)


def _content(image: Image) -> str:
    return hashlib.sha256(
        ascii([image.layers, sorted(image.env.items()), image.user]).encode()
    ).hexdigest()


def _entry_of(name: str, image: Image) -> Base:
    repository = Reference.parse(name).name
    known = (Reference.parse(each) for each in image.digests)
    digest = next((each.version for each in known if each.name == repository), None)
    return Base(digest=digest, content=_content(image))
