"""A build cache in a registry, for hosts that start empty. A cache error never fails a build."""

from collections.abc import Callable
from dataclasses import dataclass

from imagesmith._util.network import Network
from imagesmith.engine.build_job import Cache
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.store.tags import shortened


@dataclass(frozen=True)
class RegistryCache:
    """The repositories that --cache-from and --cache-to name."""

    source: Reference | None
    target: Reference | None
    network: Network
    progress: Progress

    def for_image(self, stack: str, key: str) -> tuple[Cache | None, Cache | None]:
        """Returns the cache to read and the cache to write, for the build that `key` identifies.

        There is no cache to write if the target already has this exact build.
        """
        stack_tag = shortened(f"cache-{stack}", 128)
        exact_tag = f"cache-{key[:32]}"
        tags = (stack_tag, exact_tag)
        source, _ = self._look_up(self.source, tags)
        target, existing_tags = self._look_up(self.target, tags)
        if exact_tag in existing_tags:
            return source, None
        return source, target

    def export(
        self, engine: Engine, image: Image, target: Cache | None, log: Callable[[str], None]
    ) -> None:
        """Writes the image's build cache to `target`, if given. A failure is only a notice."""
        if not target:
            return
        try:
            engine.export_cache(image, target, log)
        except HostError as error:
            self.progress.notice(f"The cache was not written. {error}")

    def _look_up(
        self, repository: Reference | None, tags: tuple[str, ...]
    ) -> tuple[Cache | None, list[str]]:
        """Returns the cache in a repository, and which of `tags` the repository already has.

        The cache is None if no repository is given, or if it cannot be reached.
        """
        if repository is None:
            return None, []
        from imagesmith.engine.registry_access import access_to
        from imagesmith.oci.registry import opened

        try:
            with opened(repository, self.network) as registry:
                existing_tags = [tag for tag in tags if registry.manifest(tag)]
                return Cache(repository.name, tags, access_to(registry)), existing_tags
        except HostError as error:
            self.progress.notice(f"Building without the cache in {repository.name}. {error}")
            return None, []
