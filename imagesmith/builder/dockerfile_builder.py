"""Has an engine build each cell's Dockerfile, and does no work twice."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from imagesmith._util import scratch
from imagesmith._util.text import some
from imagesmith.builder import disk
from imagesmith.builder.builder import Builder, Log
from imagesmith.builder.context import Context
from imagesmith.builder.copied_secrets import record_copied_secrets, secrets_among
from imagesmith.builder.dockerfile import stage_text
from imagesmith.builder.own_dockerfile import job_in_place
from imagesmith.builder.registry_cache import RegistryCache
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.stages import SHARED_STAGE, sibling_stage
from imagesmith.builder.wheel_sets import cuda_stage, shared_wheels
from imagesmith.engine import contexts
from imagesmith.engine.interface import BuildJob, Cache, Engine
from imagesmith.engine.secrets import build_secrets
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.scan.images import list_in_place


class DockerfileBuilder(Builder):
    def __init__(
        self,
        renderer: Renderer,
        engine: Engine,
        cache: RegistryCache,
        waived_files: Sequence[str],
        progress: Progress,
    ) -> None:
        super().__init__(renderer, progress)
        self._engine, self._cache, self._waived_files = engine, cache, waived_files
        self._shared: list[str] = []
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._begun: set[str] = set()  # CUDA stages
        self._firsts: dict[str, tuple[str, Image]] = {}  # by stack, with its tag

    def prepare(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        new = [pins for cell, pins in cells if not self._engine.image(self.tag(cell))]
        needs = {self._engine.storage(): disk.space_needed(new)} if new else {}
        self._announce_needs(disk.distinct_packages(new), needs, check_disk)
        self._shared = shared_wheels(cells, self.plan.base)

    def abort(self) -> None:
        self._engine.abort()

    def _build(self, cell: Cell, pins: Pins, log: Log) -> Image:
        image = self._reuse_or_build(cell, pins, log)
        self._firsts.setdefault(cell.stack, (self.tag(cell), image))
        return image

    def _reuse_or_build(self, cell: Cell, pins: Pins, log: Log) -> Image:
        engine, base, tag = self._engine, cell.base or self.plan.base, self.tag(cell)
        with self._locks["bases"]:
            context, base_ids = self._renderer.for_engine(engine, cell, pins)
        key = context.fingerprint([engine.name, *base_ids, str(base.platform)])
        secrets = secrets_among(context.users_folder.files) if context.users_folder else {}
        sibling = self._sibling_of(cell, pins)
        cache_from = cache_to = None
        if not sibling:
            cache_from, cache_to = self._cache.for_image(cell.axes.stack or "own", key)
        if cache_to and (names := sorted(secrets.keys() - self._waived_files)):
            raise InputError(
                f"--cache-to could push a private key or a login of the context: {some(names)}.",
                "Add each to .dockerignore, or waive a test key with --waive file:PATH.",
                "secret-in-image",
            )
        image = None if cache_to else self._made_earlier(key, tag)
        if image:
            log("nothing has changed since the image was built")
        else:
            with self._locks["builder"]:
                engine.prepare_to_build()
            if sibling:
                image = self._from_sibling(*sibling, tag, log)
            image = image or self._run_build(cell, pins, context, (cache_from, cache_to), log)
            if not context.was_edited():
                contexts.remember(key, image.id)
        if secrets:
            record_copied_secrets(engine, image, secrets, self._waived_files)
        self._cache.export(engine, image, cache_to, log)
        return image

    def _run_build(
        self,
        cell: Cell,
        pins: Pins,
        context: Context,
        caches: tuple[Cache | None, Cache | None],
        log: Log,
    ) -> Image:
        """Has the engine build the context. `caches` are the one to read and the one to write."""
        base, offline = cell.base or self.plan.base, self.locker.wheelhouse is not None
        with context.for_engine() as folder, scratch.scratch_dir() as private:
            secrets = {}
            if not offline:
                secrets = build_secrets(Path(private), self.locker.network, self._shared)
            job = BuildJob(
                folder, self.tag(cell), secrets, offline, None, str(base.platform), *caches
            )
            if context.users_folder:
                job = job_in_place(job, context, self._engine, Path(private))
            with self._sharing(cuda_stage(cell, pins, base, offline), job, log):
                return self._engine.built(job, log)

    def _sibling_of(self, cell: Cell, pins: Pins) -> tuple[Image, str] | None:
        """Returns an image with the same layers, and the Dockerfile that derives this one."""
        if cell.stack not in self._firsts:
            return None
        name, first = self._firsts[cell.stack]
        stage = sibling_stage(name, cell, pins, self.plan.matrix)
        return (first, stage_text(stage, offline=True)) if stage else None

    def _from_sibling(self, sibling: Image, text: str, tag: str, log: Log) -> Image | None:
        """Derives the image from its sibling, which is quicker than the builder's cache.

        That cache also misses at times while other builds run.
        """
        with scratch.scratch_dir() as folder:
            Path(folder, "Dockerfile").write_text(text, "utf-8")
            job = BuildJob(Path(folder), tag, {}, offline=True, platform=sibling.platform)
            image = self._engine.built(job, log)
        return image if image.layers == sibling.layers else None  # else its name has been moved

    def _made_earlier(self, key: str, tag: str) -> Image | None:
        image = self._engine.image(known) if (known := contexts.recall(key)) else None
        if image and tag not in image.tags:
            self._engine.tag(image.id, tag)
            return image.with_tags(tag)
        return image

    @contextmanager
    def _sharing(self, stage: str | None, job: BuildJob, log: Log) -> Iterator[None]:
        """Sees to it that the CUDA layer is made once, and holds up as little as it can."""
        engine, alone = self._engine, replace(job, tag=None, target=SHARED_STAGE)
        with self._locks[stage or ""]:
            is_first = bool(stage) and stage not in self._begun
            if is_first and not engine.shares_running_steps:
                engine.build(alone, log)
            self._begun.add(stage or "")
        # BuildKit exports on one core, and only when all else is done. A build of this stage alone
        # has it exported meanwhile. With a wheelhouse, that would send all the wheels twice.
        if not (is_first and engine.shares_running_steps) or job.offline or job.cache_from:
            yield
            return
        with ThreadPoolExecutor(1) as pool:
            early = pool.submit(self._export_early, alone)
            try:
                yield
            finally:
                with suppress(HostError):
                    engine.discard(early.result())

    def _export_early(self, job: BuildJob) -> str:
        image = self._engine.built(job, lambda line: None)
        contexts.remember(f"stage-{image.id[7:]}", image.id)  # for `clean`, if this is killed
        list_in_place(self._engine, image, lambda path, size: None)  # for the scan to come
        return image.id
