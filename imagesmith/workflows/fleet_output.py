"""Gives the placements of `pick --fleet` as Helm values, or as a folder for Kustomize."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.config.manifest import Manifest, read_manifest
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.options.picking import FleetChoice
from imagesmith.pick.deployment_files import (
    MADE_BY,
    allowed_node_count,
    helm_values,
    kustomize_files,
)
from imagesmith.pick.placement import Placement


def format_placements(
    placements: Sequence[Placement], output: FleetChoice, progress: Progress
) -> str:
    """Returns the text to print. With `output.out`, Kustomize's files go there, and it is empty."""
    if output.manifest is None:
        return helm_values(placements)
    manifest = read_manifest(output.manifest, output.container)
    if not placements:
        return ""
    files = kustomize_files(manifest, _allowed_placements(manifest, placements, progress))
    if output.out is None:
        return "---\n".join(f"# File: {name}\n{text.rstrip()}\n" for name, text in files.items())
    _write_folder(output.out, files)
    progress.notice(f"To deploy {manifest.name}, run: kubectl apply -k {output.out}")
    return ""


def _allowed_placements(
    manifest: Manifest, placements: Sequence[Placement], progress: Progress
) -> list[Placement]:
    """Leaves out each placement whose nodes the manifest rules out, as its pods could not start."""
    allowed, left_out = [], []
    for placement in placements:
        if allowed_node_count(manifest, placement):
            allowed.append(placement)
        else:
            left_out.append(placement.name)
    selector = f"The selector or affinity of {manifest.name}"
    if not allowed:
        message = f"{selector} allows no node that has a certified image."
        raise InputError(message, "Widen it. Without --format, `pick` lists those nodes.")
    if left_out:
        progress.notice(f"{selector} allows no node of {some(left_out)}, so no overlay is made.")
    return allowed


def _write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Writes the files, and removes the overlays of an earlier run. The user's own files stay."""
    for name in files:
        path = folder / name
        if path.exists() and not _is_ours(path):
            raise InputError(f"imagesmith did not write {path}.", "Give --out another folder.")
    for name, text in files.items():
        paths.write_atomically(folder / name, text)
    for path in folder.glob("sm*/kustomization.yaml"):
        if path.relative_to(folder).as_posix() not in files and _is_ours(path):
            path.unlink()
            with suppress(OSError):  # the user has put more files there
                path.parent.rmdir()


def _is_ours(path: Path) -> bool:
    """Returns True if the file starts with the comment that `pick --fleet` writes."""
    return path.is_file() and path.read_bytes().startswith(f"# {MADE_BY}".encode())
