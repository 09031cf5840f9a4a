"""A build cache in a registry, for hosts that start empty. Its trouble fails no build."""

from collections.abc import Callable
from dataclasses import dataclass

from imagesmith._util.network import Network
from imagesmith.engine.interface import Cache, Engine
from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.store.tags import shortened


@dataclass(frozen=True)
class RegistryCache:
    source: Reference | None
    target: Reference | None
    network: Network
    progress: Progress

    def for_image(self, stack: str, key: str) -> tuple[Cache | None, Cache | None]:
        """Where to read, and where to write unless this very build is there already."""
        tags = (shortened(f"cache-{stack}", 128), f"cache-{key[:32]}")
        source, _ = self._look(self.source, tags)
        target, present = self._look(self.target, tags)
        return source, None if tags[-1] in present else target

    def export(
        self, engine: Engine, image: Image, target: Cache | None, log: Callable[[str], None]
    ) -> None:
        try:
            if target:
                engine.export_cache(image, target, log)
        except HostError as error:
            self.progress.notice(f"The cache was not written. {error}")

    def _look(
        self, repository: Reference | None, tags: tuple[str, ...]
    ) -> tuple[Cache | None, list[str]]:
        if repository is None:
            return None, []
        from imagesmith.engine.registry_access import access_to
        from imagesmith.oci.registry import opened

        try:
            with opened(repository, self.network) as registry:
                present = [tag for tag in tags if registry.manifest(tag)]
                return Cache(repository.name, tags, access_to(registry)), present
        except HostError as error:
            self.progress.notice(f"Building without the cache in {repository.name}. {error}")
            return None, []
