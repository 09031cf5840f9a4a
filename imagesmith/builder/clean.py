"""Deletes the images that imagesmith built, and its caches. Certificates stay."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from imagesmith._util import conda, paths, scratch
from imagesmith._util.network import Network
from imagesmith.engine import contexts
from imagesmith.engine.connect import connect
from imagesmith.engine.embedded import launcher
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.model.answers.housekeeping import Cleaned, CleanedFolder, CleanedImage
from imagesmith.model.errors import HostError
from imagesmith.model.platform import AMD64, ARM64
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.resolve.system.debian import own_base
from imagesmith.store.ledger import Ledger, read_ledger
from imagesmith.store.tags import certified_arch, has_build_tag, is_chosen_name, is_temporary_tag

# The folder `built` is not listed: it is tiny, and tells which nameless images are ours.
_CACHES = (
    "bases",
    "bisect",
    "blobs",
    "ca",
    "configs",
    "contexts",
    "libraries",
    "copied-secrets",
    "digests",
    "fetched",
    "layers",
    "models",
    "warm",
)
_EMBEDDED_ENGINE_SCRATCH = "engine/tmp"
# Matches the commands of our build steps, in this release and in earlier ones.
_OUR_STEPS = re.compile(
    r"/(run|opt)/((tools|scripts|conda|pip|prepare|jetson)/)?"
    r"(install-(model|wheels|debs|conda|environment|jetpack)|make-venv|link-toolkit"
    r"|build-(extension|package|torch)"
    r"|add-user|export-changes|prefer-installed|load-extensions|(prepare|warm)_\w+\.py)|/out/opt/tools"
    r"|/run/secrets/\.run "
)


def free_space(engine_name: str, everything: bool, dry_run: bool, progress: Progress) -> Cleaned:
    """Deletes imagesmith's images, build cache and cache folders, and returns what it found.

    Without `everything`, certified images, our base and the downloaded tools stay.
    With `dry_run`, nothing is deleted.
    """
    if not dry_run and scratch.is_any_running():
        message = "Another imagesmith is running, and may need what would be removed."
        raise HostError(message, "Let it finish.", "in-progress")

    images = []
    needs_tools = launcher().exists()  # they are the only way to the embedded engine's images
    for engine in _connect_to_engines(engine_name, progress):
        engine_images = _delete_our_images(engine, everything, dry_run)
        images += engine_images
        if not dry_run:
            engine.prune_steps(lambda command: bool(_OUR_STEPS.search(command)))
        if engine.name == "embedded":
            deleted_ids = {image.id for image in engine_images if not image.kept}
            needs_tools = bool(engine.image_ids() - deleted_ids)

    folders = _delete_cache_folders(everything and not needs_tools, dry_run)
    return Cleaned(dry_run=dry_run, images=tuple(images), folders=tuple(folders))


def _connect_to_engines(engine_name: str, progress: Progress) -> Iterator[Engine]:
    """Yields the engine of that name, or for `auto`, every engine that answers."""
    if engine_name != "auto":
        yield connect(engine_name, Network(), Progress(), may_download=False)
        return
    for name in ("docker", "podman", "embedded"):
        try:
            engine = connect(name, Network(), Progress(), may_download=False)
        except EngineError as error:
            if _is_installed(name):
                progress.notice(f"The images in {name} are left as they are. {error}")
        else:
            yield engine


def _is_installed(engine_name: str) -> bool:
    """Returns True if this host has the engine's program."""
    if engine_name == "embedded":
        return launcher().exists()
    return shutil.which(engine_name) is not None


def _delete_our_images(engine: Engine, everything: bool, dry_run: bool) -> list[CleanedImage]:
    """Deletes the images that imagesmith built, and returns each with any reason why it stays."""
    ledger = read_ledger()
    certified_ids = _certified_image_ids(ledger)
    cleaned = []
    for image in _our_images(engine, ledger):
        reason = _reason_to_keep(engine, image, certified_ids, everything)
        if not reason and not dry_run:
            was_deleted = engine.delete(image)
            if not was_deleted:
                reason = "another image is built on it"
        short_id = image.id.removeprefix("sha256:")[:12]
        name = min(image.tags, key=len, default=short_id)
        cleaned.append(CleanedImage(engine=engine.name, id=image.id, name=name, kept=reason))
    return cleaned


def _our_images(engine: Engine, ledger: Ledger) -> list[Image]:
    """Returns the engine's images that imagesmith built, each before the images it is built on.

    Labels alone do not make an image ours, since a user's image inherits them.
    """
    built_ids = contexts.remembered()
    built_ids = built_ids | {entry.image_id for entry in ledger.entries if entry.is_cell}
    images = []
    for image_id in sorted(engine.image_ids()):
        image = engine.image(image_id)
        if not image:
            continue
        # The engine may have finished an image after the process that would record it had ended.
        has_our_tag = any(map(is_temporary_tag, image.tags)) or has_build_tag(
            image.tags, image.origin
        )
        if image.id in built_ids or has_our_tag or _is_our_base(image):
            images.append(image)
    return sorted(images, key=lambda image: -len(image.layers))


def _certified_image_ids(ledger: Ledger) -> set[str]:
    """Returns the ids of the images whose standing verdict is `certified` for any arch."""
    image_ids = set()
    for entries_by_arch in ledger.standing().values():
        for entry in entries_by_arch.values():
            if entry.verdict == "certified":
                image_ids.add(entry.image_id)
    return image_ids


def _reason_to_keep(
    engine: Engine, image: Image, certified_ids: Collection[str], everything: bool
) -> str | None:
    """Returns why one of our images must not be deleted, or None if it may be."""
    for tag in image.tags:
        is_our_tag = tag in _our_base_names() or has_build_tag([tag], image.origin)
        if is_chosen_name(tag) and not is_our_tag:
            return f"{tag} is a tag of your own"
    if not everything:
        if image.id in certified_ids or any(certified_arch(tag) for tag in image.tags):
            return "it is certified"
        if _is_our_base(image):
            return "it is the base"
    if engine.is_in_use(image):
        return "a container uses it"
    return None


def _our_base_names() -> set[str]:
    """Returns the tags of the default base image that imagesmith makes, for both platforms."""
    return {own_base(AMD64), own_base(ARM64)}


def _is_our_base(image: Image) -> bool:
    """Returns True if the image is the default base that imagesmith makes."""
    return not _our_base_names().isdisjoint(image.tags)


def _delete_cache_folders(with_tools: bool, dry_run: bool) -> list[CleanedFolder]:
    """Deletes the cache folders that hold anything, and returns them with their sizes.

    With `with_tools`, the embedded engine and the downloaded tools are deleted too.
    """
    folders = [paths.cache_dir() / name for name in _CACHES]
    if with_tools:
        folders += [launcher().parent, *conda.tools()]
    else:
        folders.append(paths.cache_dir() / _EMBEDDED_ENGINE_SCRATCH)

    cleaned = []
    for folder in folders:
        if not folder.is_dir() or folder.is_symlink():
            continue
        if size := _folder_size(folder):
            cleaned.append(CleanedFolder(path=folder, bytes=size))
            if not dry_run:
                shutil.rmtree(folder, ignore_errors=True)
    return cleaned


def _folder_size(folder: Path) -> int:
    """Returns the total bytes of the files below a folder. Links are not followed."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
