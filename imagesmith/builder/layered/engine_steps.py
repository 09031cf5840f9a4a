"""Has an engine run steps of a build, and brings back only the files that they changed."""

import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith.builder.context import Context
from imagesmith.builder.dockerfile import changes_text, dockerfile
from imagesmith.builder.layered.files import Files, folders_above
from imagesmith.builder.layered.layer import layer_of
from imagesmith.builder.steps import BuildPlan, Copy, Run, Stage, Step
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.interface import Engine
from imagesmith.engine.secrets import build_secrets, with_users_secrets
from imagesmith.oci import pieces, tar_writer
from imagesmith.oci.compression import CHUNK
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.scan.listing import WHITEOUT

_EXPORT_SCRIPT = "steps/export-changes"
# Matches the paths that a Dockerfile reads from its context: by a bind mount, or by COPY.
_CONTEXT_PATHS = re.compile(
    r"--mount=type=bind,source=([^,\s]+)|^COPY (?!--from)(.*) \S+$", re.MULTILINE
)


@dataclass(frozen=True)
class StartingPoint:
    """What an engine runs steps on top of. The functions are called only if the steps must run."""

    stages: Sequence[Stage]  # the steps run on the last, which is named `before`
    image_key: str  # identifies the image that the stages start from
    get_files: Callable[[], Files]  # returns the files of the stage `before`
    load_image: Callable[[], object] = lambda: None  # puts that image into the engine


@dataclass(frozen=True)
class EngineSteps:
    """Runs in an engine the steps of one build plan that the layer builder cannot do itself."""

    engine: Engine
    plan: BuildPlan
    context: Context
    network: Network
    secrets: Mapping[str, bytes] = field(repr=False)  # the user's, by name
    log: Callable[[str], None]

    def run(self, layer_name: str, steps: Sequence[Step], start: StartingPoint) -> Layer | None:
        """Runs the steps, and returns their changes as a layer, or None if they change nothing.

        The layer is cached, so the same steps with the same inputs do not run again.
        """
        first_step = steps[0]
        copy = first_step if isinstance(first_step, Copy) else None
        stages = [*start.stages, Stage("after", "before", steps)]
        if copy:
            stages = [*start.stages, *_stages_that_export(copy)]
        text = dockerfile(replace(self.plan, stages=stages, description=layer_name))
        context = _context_used_by(text, self.context)
        export_script = paths.bundled("dockerfiles") / _EXPORT_SCRIPT
        context.written[_EXPORT_SCRIPT] = export_script.read_bytes()
        key = pieces.key_of("steps", start.image_key, text, context.fingerprint([]))
        if not copy:
            text += f"\n{changes_text(key)}"
        context.written["Dockerfile"] = text.encode()

        def build_and_write(tar: TarWriter) -> None:
            start.load_image()
            with scratch.scratch_dir() as folder:
                exported = self._build(context, Path(folder))
                _write_changes(exported, start.get_files(), tar, copy.target if copy else None)

        piece, _ = pieces.piece_for(key, build_and_write)
        if not piece.size:
            return None
        return layer_of(layer_name, [piece])

    def _build(self, context: Context, private_folder: Path) -> Path:
        """Builds the context's Dockerfile, and returns the folder with its last stage's files."""
        offline = self.plan.offline
        output = private_folder / "out"
        secrets = {} if offline else build_secrets(private_folder, self.network)
        with context.for_engine() as folder:
            platform = str(self.plan.base.platform)
            job = BuildJob(folder, None, secrets, offline, platform=platform, output=output)
            self.engine.build(with_users_secrets(job, private_folder, self.secrets), self.log)
        return output


def _stages_that_export(copy: Copy) -> list[Stage]:
    """Returns final stages that export the folder which a step copies from a side stage.

    This is much quicker than comparing two stages, for which BuildKit hashes all their files.
    """
    (folder,) = copy.sources
    tar = f"tar --create --file changed.tar --directory {folder} --numeric-owner --format=posix ."
    export = Run(f"mkdir /.changes && cd /.changes && touch removed && {tar} # for {copy.target}")
    return [
        Stage("changes", str(copy.stage), [export]),
        Stage(None, "scratch", [Copy(["/.changes/"], "/", stage="changes")]),
    ]


def _context_used_by(dockerfile_text: str, context: Context) -> Context:
    """Returns the part of the context that the Dockerfile reads.

    With only this part in the cache key, a change to any other file repeats no step.
    """
    used_paths = set()
    for mounted, copied in _CONTEXT_PATHS.findall(dockerfile_text):
        for path in (mounted or copied).split():
            used_paths.add(path.rstrip("/"))
    used_folders = tuple(f"{path}/" for path in used_paths)

    def is_used(name: str) -> bool:
        return name in used_paths or name.startswith(used_folders)

    return Context(
        {name: data for name, data in context.written.items() if is_used(name)},
        {name: path for name, path in context.placed.items() if is_used(name)},
        [folder for folder in context.folders if is_used(folder)],
        context.locked,
    )


def _write_changes(exported: Path, files_before: Files, tar: TarWriter, target: str | None) -> None:
    """Writes as a layer the changes that the `export-changes` script left in a folder.

    The layer also gets the parent folders of the changes, and a whiteout for each removed path.
    With a `target`, the changes are the contents of a folder that is to be copied there.
    """
    removed_names = (exported / "removed").read_bytes().split(b"\0")[:-1]
    removed = {os.fsdecode(name) for name in removed_names}
    with tarfile.open(exported / "changed.tar", "r:") as archive:
        members = {posixpath.normpath(member.name): member for member in archive}
        if target:
            members = _copied_to(target, members, files_before)
        non_folders = {path for path, member in members.items() if not member.isdir()}
        whiteouts = _whiteouts_for(removed, non_folders)

        folders = set(folders_above([*members, *whiteouts]))
        folders |= members.keys() - non_folders
        for path in sorted(folders):
            if path in members:
                tar.add(_reproducible_entry(path, members[path]))
            else:
                tar.add(files_before.folder_entry(path))
        for path in whiteouts:
            tar.add(tar_writer.entry(path, tarfile.REGTYPE, 0))
        for path, member in members.items():
            if member.isreg() and (file := archive.extractfile(member)):
                chunks = iter(partial(file.read, CHUNK), b"")
                tar.add(_reproducible_entry(path, member), chunks)
            elif path in non_folders:
                tar.add(_reproducible_entry(path, member))


def _copied_to(
    target: str, members: Mapping[str, tarfile.TarInfo], files: Files
) -> dict[str, tarfile.TarInfo]:
    """Returns a folder's entries by their paths in the image, once they are copied to `target`.

    As with COPY, a link to a folder is followed. A folder that the image has is left as it is.
    """

    def path_in_image(name: str) -> str:
        folder, base_name = posixpath.split(posixpath.normpath(f"{target}/{name}"))
        return posixpath.join(files.resolve(folder), base_name)

    copied = {}
    for name, member in members.items():
        if member.isdir() and files.is_folder(f"{target}/{name}"):
            continue
        if member.islnk():
            member.linkname = path_in_image(member.linkname)
        copied[path_in_image(name)] = member
    return copied


def _whiteouts_for(removed: Collection[str], non_folders: Collection[str]) -> list[str]:
    """Returns the paths of the whiteout files that delete the `removed` paths from an image.

    A path needs no whiteout if its folder is removed too, or is now among `non_folders`.
    """
    whiteouts = []
    for path in sorted(removed):
        folder, name = posixpath.split(path)
        if folder not in removed and folder not in non_folders:
            whiteouts.append(posixpath.join(folder, WHITEOUT + name))
    return whiteouts


def _reproducible_entry(path: str, member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Returns a copy of a tar entry without the access and change times, which differ by build."""
    link = posixpath.normpath(member.linkname) if member.islnk() else member.linkname
    info = tar_writer.entry(path, member.type, member.mode, (member.uid, member.gid), link)
    info.size = member.size
    info.mtime = int(member.mtime)
    info.devmajor = member.devmajor
    info.devminor = member.devminor
    info.pax_headers = {
        key: value for key, value in member.pax_headers.items() if key.startswith("SCHILY.xattr")
    }
    return info
