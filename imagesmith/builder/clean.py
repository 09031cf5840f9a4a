"""Frees the images that imagesmith built, and its caches. Certificates stay."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith._util import conda, paths, scratch
from imagesmith._util.network import Network
from imagesmith.engine import contexts
from imagesmith.engine.connect import connect
from imagesmith.engine.embedded import launcher
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.model.errors import HostError
from imagesmith.model.platform import AMD64, ARM64
from imagesmith.model.progress import Progress
from imagesmith.oci.image import Image
from imagesmith.resolve.system.debian import own_base
from imagesmith.store.ledger import read_ledger
from imagesmith.store.tags import certified_arch, has_build_tag, is_chosen_name

# `built` is tiny, and tells which nameless images are ours.
_CACHES = (
    "bases",
    "bisect",
    "blobs",
    "ca",
    "configs",
    "contexts",
    "copied-secrets",
    "digests",
    "fetched",
    "layers",
    "warm",
    "engine/tmp",
)
_OUR_STEPS = re.compile(
    r"/(run|opt)/((tools|scripts|conda|pip|prepare|jetson)/)?"
    r"(install-(wheels|debs|conda|jetpack)|make-venv|link-toolkit|build-(extension|package|torch)"
    r"|add-user|export-changes|prefer-installed|load-extensions|(prepare|warm)_\w+\.py)|/out/opt/tools"
)


@dataclass(frozen=True)
class Found:
    engine: str
    id: str
    name: str
    kept: str | None  # why


@dataclass
class Cleaned:
    images: list[Found] = field(default_factory=list)
    folders: dict[Path, int] = field(default_factory=dict)  # with their sizes


def free_space(choice: str, everything: bool, dry_run: bool, progress: Progress) -> Cleaned:
    """Without `everything`, certified images, our base and the fetched tools stay."""
    if not dry_run and scratch.is_any_running():
        message = "Another imagesmith is running, and may need what would be removed."
        raise HostError(message, "Let it finish.", "in-progress")
    cleaned, folders = Cleaned(), [paths.cache_dir() / name for name in _CACHES]
    needs_tools = launcher().exists()  # to reach what the embedded engine holds
    for engine in _engines(choice, progress):
        found = list(_clean_images(engine, everything, dry_run))
        cleaned.images += found
        if not dry_run:
            engine.prune_steps(lambda command: bool(_OUR_STEPS.search(command)))
        if engine.name == "embedded":
            needs_tools = bool(engine.image_ids() - {each.id for each in found if not each.kept})
    if everything and not needs_tools:
        folders[-1:] = [launcher().parent, *conda.tools()]
    for folder in folders:
        if folder.is_dir() and not folder.is_symlink() and (size := _size(folder)):
            cleaned.folders[folder] = size
            if not dry_run:
                shutil.rmtree(folder, ignore_errors=True)
    return cleaned


def _engines(choice: str, progress: Progress) -> Iterator[Engine]:
    """With `auto`, every one that answers."""
    for name in ("docker", "podman", "embedded") if choice == "auto" else (choice,):
        try:
            engine = connect(name, Network(), Progress(), may_download=False)
        except EngineError as error:
            if choice != "auto":
                raise
            if launcher().exists() if name == "embedded" else shutil.which(name):
                progress.notice(f"The images in {name} are left as they are. {error}")
        else:
            yield engine


def _clean_images(engine: Engine, everything: bool, dry_run: bool) -> Iterator[Found]:
    ledger = read_ledger()
    built = contexts.remembered() | {entry.image_id for entry in ledger.entries if entry.is_cell}
    standing = (entry for by_arch in ledger.standing().values() for entry in by_arch.values())
    certified = {entry.image_id for entry in standing if entry.verdict == "certified"}
    bases = {own_base(AMD64), own_base(ARM64)}

    def why_kept(image: Image) -> str | None:
        for tag in image.tags:
            if is_chosen_name(tag) and tag not in bases and not has_build_tag([tag], image.origin):
                return f"{tag} is a tag of your own"
        if not everything and (image.id in certified or any(map(certified_arch, image.tags))):
            return "it is certified"
        if not everything and bases & set(image.tags):
            return "it is the base"
        if engine.is_in_use(image):
            return "a container uses it"
        return None if dry_run or engine.delete(image) else "another image is built on it"

    images = filter(None, map(engine.image, sorted(engine.image_ids())))
    # One that is built on another has more layers, and must go first.
    for image in sorted(images, key=lambda image: -len(image.layers)):
        # Labels alone show nothing, since a user's image inherits them.
        if image.id in built or bases & set(image.tags) or has_build_tag(image.tags, image.origin):
            name = min(image.tags, key=len, default=image.id[7:19])
            yield Found(engine.name, image.id, name, why_kept(image))


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
