"""Has an engine build each cell's Dockerfile, and does no work twice.

Images of one stack that differ only in their arch are *siblings*: they have the same layers.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imagesmith._util import paths, scratch
from imagesmith._util.network import PROXY_ARGUMENTS
from imagesmith._util.text import some
from imagesmith.builder import disk
from imagesmith.builder.builder import Builder, Log
from imagesmith.builder.context import Context
from imagesmith.builder.copied_secrets import copied_secrets, secrets_among
from imagesmith.builder.dockerfile import stage_text
from imagesmith.builder.leaked_secrets import leaked_secrets
from imagesmith.builder.linked_libraries import Libraries, libraries_in_engine
from imagesmith.builder.own_dockerfile import files_of_named_folders, has_known_inputs, job_in_place
from imagesmith.builder.registry_cache import RegistryCache
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.stages import SHARED_STAGE, sibling_stage
from imagesmith.builder.wheel_server import serving_cached_wheels
from imagesmith.builder.wheel_sets import cuda_stage, shared_wheels
from imagesmith.config.build_inputs import Secret
from imagesmith.engine import contexts
from imagesmith.engine.build_job import BuildJob, Cache
from imagesmith.engine.interface import Engine
from imagesmith.engine.secrets import build_secrets, with_users_secrets
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.oci.secret_layers import record_secrets, secrets_finding
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.models.files import is_cached
from imagesmith.scan.images import list_in_place


class _Sibling(NamedTuple):
    """An image that has the layers that a cell needs."""

    image: Image
    dockerfile: str  # makes the cell's image from this one


class DockerfileBuilder(Builder):
    """Builds images by giving a Dockerfile to an engine."""

    def __init__(
        self,
        renderer: Renderer,
        engine: Engine,
        cache: RegistryCache,
        waived_files: Sequence[str],
        progress: Progress,
    ) -> None:
        """Takes in `waived_files` the files that may be in an image though they look secret."""
        super().__init__(renderer, progress)
        self._engine = engine
        self._cache = cache
        self._waived_files = waived_files
        self._shared_wheels: list[str] = []
        self._mutexes: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._started_cuda_stages: set[str] = set()
        self._first_image_by_stack: dict[str, tuple[str, Image]] = {}  # each with its tag

    def prepare(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        """Announces what the cells will download and store, and checks the free disk space."""
        unbuilt = [pins for cell, pins in cells if not self._engine.image(self.tag(cell))]
        space_needs = {}
        if unbuilt:
            space_needs[self._engine.storage()] = disk.space_needed(unbuilt)
        for model in disk.distinct_models(unbuilt):
            lacking = sum(file.size for file in model.files if not is_cached(file))
            space_needs[paths.cache_dir()] = space_needs.get(paths.cache_dir(), 0) + lacking
        self._announce_needs(disk.distinct_packages(unbuilt), space_needs, check_disk)
        self._shared_wheels = shared_wheels(cells, self.plan.base)

    def abort(self) -> None:
        """Stops the builds that are running in the engine."""
        self._engine.abort()

    def _libraries_in(self, image: Image) -> Libraries:
        """Returns the shared libraries that the image's own Python finds in it."""
        return libraries_in_engine(self._engine, image)

    def _libraries_in_trial(self, cell: Cell, pins: Pins) -> Libraries:
        """Builds the cell's image with no name and no log, and returns its shared libraries."""
        with self._mutexes["bases"]:
            context, _ = self._renderer.for_engine(self._engine, cell, pins)
        image = self._build_context(cell, pins, context, None, None, None, lambda line: None)
        try:
            return self._libraries_in(image)
        finally:
            self._engine.discard(image.id)

    def _engine_for_apt(self) -> Engine:
        """Returns the builder's engine, ready to build."""
        with self._mutexes["builder"]:
            self._engine.prepare_to_build()
        return self._engine

    def _forget(self, cell: Cell) -> None:
        """Makes sure that the cell's last image serves as no sibling."""
        self._first_image_by_stack.pop(cell.stack, None)

    def _build(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Returns the cell's image: an earlier one if nothing has changed, or else a new one."""
        engine = self._engine
        base = cell.base or self.plan.base
        tag = self.tag(cell)
        with self._mutexes["bases"]:
            context, base_ids = self._renderer.for_engine(engine, cell, pins)
        key = context.fingerprint(
            [engine.name, *base_ids, str(base.platform), *_arguments_of(cell)]
        )
        secrets = _secret_files(cell, context)

        sibling = self._find_sibling(cell, pins)
        cache_from = cache_to = None
        if not sibling:
            cache_from, cache_to = self._cache.for_image(cell.axes.stack or "own", key)
        if cache_to:
            self._refuse_secrets_in_cache(secrets)
        if cache_to and self._secrets_to_search_for(cell) and engine.pushes_cache_while_building:
            self._progress.notice(
                "The cache is not written: Podman would push layers before they are searched for "
                "the build's secrets."
            )
            cache_to = None

        # Only a build can fill the registry's cache, so an earlier image is no use for that.
        may_reuse = not cache_to and has_known_inputs(cell)
        image = self._find_earlier_build(key, tag) if may_reuse else None
        if image:
            log("nothing has changed since the image was built")
        else:
            with self._mutexes["builder"]:
                engine.prepare_to_build()
            if sibling:
                image = self._derive_from_sibling(sibling, tag, log)
            if not image:
                image = self._build_context(cell, pins, context, tag, cache_from, cache_to, log)
            if not context.was_edited():
                contexts.remember(key, image.id)

        self._record_secrets(cell, image, secrets, base_ids)
        if cache_to and not secrets_finding(image):
            self._cache.export(engine, image, cache_to, log)
        self._first_image_by_stack.setdefault(cell.stack, (tag, image))
        return image

    def _secrets_to_search_for(self, cell: Cell) -> list[Secret]:
        """Returns the build secrets that the user's Dockerfile may have left in a layer.

        In our own Dockerfile, each step that gets a secret makes sure of that itself.
        """
        secrets = cell.extras.application.secrets if cell.extras.dockerfile else ()
        return [secret for secret in secrets if secret.mount_path not in self._waived_files]

    def _record_secrets(
        self, cell: Cell, image: Image, secret_files: dict[str, Path], base_ids: Sequence[str]
    ) -> None:
        """Records which secrets a user's Dockerfile has put in the image, which bars a push."""
        if not cell.extras.dockerfile or not (secret_files or cell.extras.application.secrets):
            return
        base_layers: set[str] = set()
        for base_image in filter(None, map(self._engine.image, base_ids)):
            base_layers.update(base_image.layers)
        names = leaked_secrets(self._engine, image, self._secrets_to_search_for(cell), base_layers)
        names += copied_secrets(self._engine, image, secret_files, self._waived_files)
        record_secrets(image, names)

    def _refuse_secrets_in_cache(self, secret_files: Collection[str]) -> None:
        """Raises if the context has a secret that is not waived, as --cache-to could push it."""
        names = sorted(name for name in secret_files if name not in self._waived_files)
        if names:
            raise InputError(
                f"--cache-to could push a private key or a login of the context: {some(names)}.",
                "Add each to .dockerignore, or waive a test key with --waive file:PATH.",
                "secret-in-image",
            )

    def _build_context(
        self,
        cell: Cell,
        pins: Pins,
        context: Context,
        tag: str | None,
        cache_from: Cache | None,
        cache_to: Cache | None,
        log: Log,
    ) -> Image:
        """Has the engine build the cell's context, and returns the image."""
        base = cell.base or self.plan.base
        offline = self.locker.wheelhouse is not None
        with (
            context.for_engine() as folder,
            scratch.scratch_dir() as private,
            serving_cached_wheels(pins) as host_wheels,
        ):
            secrets = {}
            if not offline:
                secrets = build_secrets(
                    Path(private), self.locker.network, self._shared_wheels, host_wheels
                )
            job = BuildJob(
                folder,
                tag,
                secrets,
                offline,
                platform=str(base.platform),
                cache_from=cache_from,
                cache_to=cache_to,
            )
            job = with_users_secrets(job, Path(private), cell.extras.application.secret_values())
            if context.users_folder:
                job = job_in_place(job, cell, context, self._engine, Path(private))
            with self._sharing_cuda_stage(cuda_stage(cell, pins, base, offline), job, log):
                return self._engine.built(job, log)

    def _find_sibling(self, cell: Cell, pins: Pins) -> _Sibling | None:
        """Returns an image of this run that has the layers that the cell needs, or None."""
        if cell.stack not in self._first_image_by_stack:
            return None
        tag, image = self._first_image_by_stack[cell.stack]
        stage = sibling_stage(tag, cell, pins, self.plan.matrix)
        if not stage:
            return None
        return _Sibling(image, stage_text(stage, offline=True))

    def _derive_from_sibling(self, sibling: _Sibling, tag: str, log: Log) -> Image | None:
        """Makes an image by changing only its sibling's variables and labels.

        This is quicker than the engine's build cache, which also misses at times while other
        builds run. Returns None if the sibling's tag has been moved to an image with other layers.
        """
        with scratch.scratch_dir() as folder:
            Path(folder, "Dockerfile").write_text(sibling.dockerfile, "utf-8")
            job = BuildJob(Path(folder), tag, {}, offline=True, platform=sibling.image.platform)
            image = self._engine.built(job, log)
        if image.layers != sibling.image.layers:
            return None
        return image

    def _find_earlier_build(self, key: str, tag: str) -> Image | None:
        """Returns the image that was built from the same inputs, tagged with `tag`, or None."""
        image_id = contexts.recall(key)
        if not image_id:
            return None
        image = self._engine.image(image_id)
        if image and tag not in image.tags:
            self._engine.tag(image.id, tag)
            return image.with_tags(tag)
        return image

    @contextmanager
    def _sharing_cuda_stage(self, stage_key: str | None, job: BuildJob, log: Log) -> Iterator[None]:
        """Wraps a build so that its CUDA stage, which other cells may share, is built only once.

        If the engine cannot share a step between running builds, the first cell builds that stage
        alone while the other cells wait.
        """
        engine = self._engine
        stage_job = replace(job, tag=None, target=SHARED_STAGE)
        is_first = False
        if stage_key:
            with self._mutexes[stage_key]:
                is_first = stage_key not in self._started_cuda_stages
                if is_first and not engine.shares_running_steps:
                    engine.build(stage_job, log)
                self._started_cuda_stages.add(stage_key)

        # BuildKit exports on one core, and only when all else is done. A build of this stage alone
        # has it exported meanwhile. With a wheelhouse, that would send all the wheels twice.
        exports_early = is_first and engine.shares_running_steps
        if not exports_early or job.offline or job.cache_from:
            yield
            return
        with ThreadPoolExecutor(1) as pool:
            stage_image_id = pool.submit(self._export_stage, stage_job)
            try:
                yield
            finally:
                with suppress(HostError):
                    engine.discard(stage_image_id.result())

    def _export_stage(self, job: BuildJob) -> str:
        """Builds one stage as a temporary image, lists it for the scan, and returns its id."""
        image = self._engine.built(job, lambda line: None)
        list_in_place(self._engine, image, lambda path, size: None)
        return image.id


def _arguments_of(cell: Cell) -> list[str]:
    """Lists the build arguments that can change the cell's image, each as NAME=VALUE."""
    names = sorted(cell.arguments.keys() - set(PROXY_ARGUMENTS))
    return [f"{name}={cell.arguments[name]}" for name in names]


def _secret_files(cell: Cell, context: Context) -> dict[str, Path]:
    """Returns the files with a key or a login that the user's Dockerfile can copy, by name."""
    if not context.users_folder:
        return {}
    files = secrets_among(context.users_folder.files)
    for named_files in files_of_named_folders(cell).values():
        for name, path in secrets_among(named_files).items():
            files[str(path).lstrip("/") if name in files else name] = path
    return files
