"""Has an engine run steps of a build, and brings back only the files that they changed."""

import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith._util.network import Network
from imagesmith.builder.context import Context
from imagesmith.builder.dockerfile import changes_text, dockerfile
from imagesmith.builder.layered.files import Files, folders_above
from imagesmith.builder.layered.layer import layer_of
from imagesmith.builder.steps import BuildPlan, Stage, Step
from imagesmith.engine.interface import BuildJob, Engine
from imagesmith.engine.secrets import build_secrets
from imagesmith.oci import pieces, tar_writer
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.scan.listing import WHITEOUT

_SCRIPT = "steps/export-changes"
_INPUTS = re.compile(r"--mount=type=bind,source=([^,\s]+)|^COPY (?!--from)(.*) \S+$", re.MULTILINE)


@dataclass(frozen=True)
class EngineSteps:
    engine: Engine
    plan: BuildPlan
    context: Context
    network: Network
    log: Callable[[str], None]

    def layer(
        self,
        name: str,
        stages: Sequence[Stage],
        steps: Sequence[Step],
        below: tuple[str, Callable[[], object]],
        files: Callable[[], Files],
    ) -> Layer | None:
        """Runs `steps` on the last of `stages`, which is named `before`.

        `below` is a key for the image that the stages start from, and a function that gets it
        into the engine. `files` gives those of `before`. None if the steps change nothing.
        """
        plan = replace(self.plan, stages=[*stages, Stage("after", "before", steps)])
        text = dockerfile(replace(plan, description=name))
        context = _used_by(text, self.context)
        context.written[_SCRIPT] = (paths.bundled("dockerfiles") / _SCRIPT).read_bytes()
        key = pieces.key_of("steps", below[0], text, context.fingerprint([]))
        context.written["Dockerfile"] = f"{text}\n{changes_text(key)}".encode()

        def write(tar: TarWriter) -> None:
            below[1]()
            with scratch.scratch_dir() as folder:
                _repack(self._build(context, Path(folder)), files(), tar)

        piece, _ = pieces.piece_for(key, write, tar_writer.fast)
        return layer_of(name, [piece]) if piece.size else None

    def _build(self, context: Context, private: Path) -> Path:
        offline, out = self.plan.offline, private / "out"
        secrets = {} if offline else build_secrets(private, self.network)
        with context.for_engine() as folder:
            job = BuildJob(folder, None, secrets, offline, platform=str(self.plan.base.platform))
            self.engine.build(replace(job, output=out), self.log)
        return out


def _used_by(text: str, whole: Context) -> Context:
    """So a change to any other file repeats no step."""
    words = {word.rstrip("/") for pair in _INPUTS.findall(text) for word in "".join(pair).split()}

    def is_used(name: str) -> bool:
        return any(name == word or name.startswith(f"{word}/") for word in words)

    return Context(
        {name: data for name, data in whole.written.items() if is_used(name)},
        {name: path for name, path in whole.placed.items() if is_used(name)},
        list(filter(is_used, whole.folders)),
        whole.locked,
    )


def _repack(folder: Path, before: Files, tar: TarWriter) -> None:
    """Writes what `export-changes` left there, with its parent folders and its whiteouts."""
    removed = set(map(os.fsdecode, (folder / "removed").read_bytes().split(b"\0")[:-1]))
    with tarfile.open(folder / "changed.tar", "r:") as archive:
        members = {posixpath.normpath(member.name): member for member in archive}
        replaced = {name for name, member in members.items() if not member.isdir()}
        whiteouts = [
            posixpath.join(parent, WHITEOUT + name)
            for parent, name in map(posixpath.split, sorted(removed))
            if parent not in removed and parent not in replaced
        ]
        folders = {*folders_above([*members, *whiteouts]), *members.keys() - replaced}
        for name in sorted(folders):
            tar.add(_plain(name, members[name]) if name in members else before.folder_entry(name))
        for name in whiteouts:
            tar.add(tar_writer.entry(name, tarfile.REGTYPE, 0))
        for name, member in members.items():
            if member.isreg() and (file := archive.extractfile(member)):
                tar.add(_plain(name, member), iter(partial(file.read, pieces.CHUNK), b""))
            elif name in replaced:
                tar.add(_plain(name, member))


def _plain(name: str, member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Without the times of access and change, which differ in every build."""
    link = posixpath.normpath(member.linkname) if member.islnk() else member.linkname
    info = tar_writer.entry(name, member.type, member.mode, (member.uid, member.gid), link)
    info.size, info.mtime = member.size, int(member.mtime)
    info.devmajor, info.devminor = member.devmajor, member.devminor
    info.pax_headers = {k: v for k, v in member.pax_headers.items() if k.startswith("SCHILY.xattr")}
    return info
