"""Makes the last layer of a warm image from the caches that a run has gathered. Pure."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from imagesmith.compat.tables import bundled
from imagesmith.runners.suite_files import Harvest
from imagesmith.suite import warm_hook

_ARCHIVE = PurePosixPath("/opt/warm/caches.tar")
_HOOK = "_warm_caches"


def warm_layer(harvest: Harvest, image_env: Mapping[str, str]) -> bytes:
    """Returns a tar with the harvest's caches, and the hook that hands them to programs.

    The caches below the harvest's root go into one archive, which keeps their files' times: some
    caches are valid only with those. A cache that the image had filled gets its new files in place.
    So does bytecode that the image lacked.
    """
    root = PurePosixPath(harvest.root)
    layer_buffer, caches_buffer = io.BytesIO(), io.BytesIO()
    added_folders: set[PurePosixPath] = set()
    with tarfile.open(fileobj=layer_buffer, mode="w") as layer:
        with (
            tarfile.open(fileobj=io.BytesIO(harvest.archive), mode="r:gz") as source,
            tarfile.open(fileobj=caches_buffer, mode="w") as caches,
        ):
            for member in source:
                path = PurePosixPath("/", member.name)
                if not member.isfile() or ".." in path.parts:
                    continue
                if path.is_relative_to(root):
                    entry = _entry(path.relative_to(root), member.size, member.mode & 0o755 | 0o600)
                    entry.mtime = member.mtime
                    caches.addfile(entry, source.extractfile(member))
                elif path.match("__pycache__/*.pyc"):
                    layer.addfile(_entry(path, member.size, 0o644), source.extractfile(member))
                elif folders := _kept_folders_above(path, harvest):
                    for folder in folders:
                        if folder not in added_folders:
                            layer.addfile(_entry(folder, 0, 0o777, tarfile.DIRTYPE))
                    added_folders.update(folders)
                    layer.addfile(_entry(path, member.size, 0o666), source.extractfile(member))
        files = {_ARCHIVE: caches_buffer.getvalue(), **_hook_files(harvest, image_env)}
        for path, content in files.items():
            layer.addfile(_entry(path, len(content), 0o644), io.BytesIO(content))
    return layer_buffer.getvalue()


def _kept_folders_above(path: PurePosixPath, harvest: Harvest) -> list[PurePosixPath]:
    """Lists the folders from the image's own cache down to a file. Any other file has none."""
    for cache in harvest.kept_in_place.values():
        if path.is_relative_to(cache):
            return [folder for folder in reversed(path.parents) if folder.is_relative_to(cache)]
    return []


def _hook_files(harvest: Harvest, image_env: Mapping[str, str]) -> dict[PurePosixPath, bytes]:
    """Returns the hook's module, and the .pth file that calls it."""
    variables = {}
    for name, value in sorted(harvest.variables.items()):
        variables[name] = (image_env.get(name), value)
    filled_caches = {}
    for name in sorted(harvest.kept_in_place):
        variable = bundled("caches")[name]["variable"]
        filled_caches[name] = (variable, image_env[variable])
    arguments = ascii((harvest.root, str(_ARCHIVE), variables, filled_caches))
    site = PurePosixPath(harvest.site_packages)
    return {
        site / f"{_HOOK}.py": Path(warm_hook.__file__).read_bytes(),
        site / "warm-caches.pth": f"import {_HOOK}; {_HOOK}.activate{arguments}\n".encode(),
    }


def _entry(
    path: PurePosixPath, size: int, mode: int, kind: bytes = tarfile.REGTYPE
) -> tarfile.TarInfo:
    """Returns a tar entry that root owns."""
    entry = tarfile.TarInfo(str(path).lstrip("/"))
    entry.type, entry.size, entry.mode = kind, size, mode
    return entry
