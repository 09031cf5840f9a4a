"""Installs a locked conda environment on the host, and makes a layer of it."""

import os
import shutil
import stat
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith._util.threads import map_in_threads, run_async
from imagesmith.builder.layered.bytecode import (
    Compiler,
    Python,
    Source,
    cached_python,
    compile_on_host,
    should_compile,
)
from imagesmith.builder.layered.layer import layer_of
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.render import conda_checksums
from imagesmith.model.versions import series
from imagesmith.oci import pieces
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.resolve import fetch
from imagesmith.resolve.lockfile import CondaEnvironment, CondaPackage

# The `install-conda` script leaves out the same files.
_LEFT_OUT = (
    "conda-meta",
    "share/doc",
    "share/info",
    "share/man",
    "lib/*.a",
    "lib/python3.*/test",
    "lib/libcudart.so*",
    "targets/*/lib/libcudart.so*",
    "CACHEDIR.TAG",
)
_DOWNLOADS_AT_ONCE = 6


@dataclass(frozen=True)
class PrefixLayer(ABC):
    """Makes the layer that holds conda packages in /opt/ROLE."""

    role: str  # python, nvcc or venv

    @property
    @abstractmethod
    def key(self) -> str:
        """Returns the cache key of the installed packages."""

    @property
    @abstractmethod
    def python_version(self) -> str | None:
        """Returns the version of the Python that the image runs from here, or None."""

    @abstractmethod
    def _install(self, folder: Path) -> Path:
        """Downloads and installs the packages inside `folder`, and returns their prefix."""

    @property
    def python(self) -> Python:
        """Returns the environment's Python, which compiles bytecode on this host."""

        def compile_batch(batch: bytes) -> tuple[bytes, bytes]:
            prefix = self._cached_prefix()
            return compile_on_host([prefix / "bin/python"], prefix, batch)

        return Python(self.key, series(self.python_version or ""), compile_batch)

    def make(self, compiler: Compiler, meter: Meter) -> Layer:
        """Returns the environment's layer, and installs the environment if that is not cached."""

        def install_and_write(tar: TarWriter) -> None:
            if self.python_version:
                self._write_with_bytecode(tar, self._cached_prefix(), compiler, meter)
                return
            with scratch.scratch_dir() as folder:
                prefix = self._install(Path(folder))
                self._write_files(tar, self._list_files(prefix))

        piece, _ = pieces.piece_for(self.key, install_and_write)
        return layer_of(self.role, [piece])

    def _cached_prefix(self) -> Path:
        """Returns the folder of the installed environment in the cache, installing it if needed.

        A Python stays in the cache, so that it can compile the packages that are added later.
        """
        return cached_python(self.key, self._install)

    def _write_with_bytecode(
        self, tar: TarWriter, prefix: Path, compiler: Compiler, meter: Meter
    ) -> None:
        """Writes a Python environment to the layer, with new bytecode for its own modules."""
        files = self._list_files(prefix)
        python = self.python
        modules = {}
        for name, path in files.items():
            is_module = name.startswith(f"opt/{self.role}/lib/python3") and should_compile(name)
            if is_module and not path.is_symlink():
                modules[name] = path

        bytecode_paths = set(map(python.bytecode_path, modules))
        other_files = {name: path for name, path in files.items() if name not in bytecode_paths}
        self._write_files(tar, other_files)
        bytecode_folders = {path.rpartition("/")[0] for path in bytecode_paths}
        for folder in sorted(bytecode_folders - files.keys()):
            tar.add(entry(folder, tarfile.DIRTYPE, 0o755))
        meter.expect(sum(path.stat().st_size for path in modules.values()))
        sources = (Source(name, path.read_bytes()) for name, path in modules.items())
        compiler.write_bytecode(
            tar, sources, python, partial(meter.advance, "Python's own modules")
        )

    def _write_files(self, tar: TarWriter, files: dict[str, Path]) -> None:
        """Writes /opt/ROLE and `files` to the layer. The keys of `files` are paths in the image."""
        for folder in ("opt", f"opt/{self.role}"):
            tar.add(entry(folder, tarfile.DIRTYPE, 0o755))
        for name, path in files.items():
            mode = path.lstat().st_mode
            if stat.S_ISREG(mode):
                tar.add_file(entry(name, tarfile.REGTYPE, stat.S_IMODE(mode)), path)
            elif stat.S_ISLNK(mode):
                tar.add(entry(name, tarfile.SYMTYPE, 0o777, link=os.readlink(path)))  # noqa: PTH115
            else:
                tar.add(entry(name, tarfile.DIRTYPE, 0o755))

    def _list_files(self, prefix: Path) -> dict[str, Path]:
        """Returns everything below the host folder `prefix`, sorted, by its path in the image."""
        host_paths = []
        for folder, folder_names, file_names in os.walk(prefix):
            for name in folder_names + file_names:
                host_paths.append(Path(folder, name))
        return {f"opt/{self.role}/{path.relative_to(prefix)}": path for path in sorted(host_paths)}

    def _install_archives(self, archives: Sequence[Path], prefix: Path, unpack_to: Path) -> None:
        """Installs downloaded conda packages into `prefix`, set up to run from /opt/ROLE."""
        import rattler  # slow to import

        async def install() -> None:
            read_record = rattler.RepoDataRecord.from_package_archive
            await rattler.install(
                [await read_record(archive) for archive in archives],
                prefix,
                unpack_to,
                execute_link_scripts=False,
                show_progress=False,
                alternative_target_prefix=f"/opt/{self.role}",
            )

        try:
            run_async(install())
        except Exception as error:  # rattler's errors share no base class
            message = f"Could not install conda's packages in /opt/{self.role}: {error}"
            raise BeyondLayersError(message) from error


@dataclass(frozen=True)
class CondaLayer(PrefixLayer):
    """Makes the layer of the Python, or of the CUDA compiler, that conda-forge supplies."""

    environment: CondaEnvironment
    network: Network

    @property
    def key(self) -> str:
        """Returns the cache key of the environment, which depends on its role and its packages."""
        return pieces.key_of("conda", self.role, conda_checksums(self.environment))

    @property
    def python_version(self) -> str | None:
        """Returns the version of the Python, or None for the compiler."""
        return self.environment.version_of("python") if self.role == "python" else None

    def _install(self, folder: Path) -> Path:
        """Downloads and installs the environment inside `folder`, and returns its prefix."""
        download = partial(self._download, folder)
        archives = map_in_threads(download, self.environment.packages, _DOWNLOADS_AT_ONCE)
        prefix = folder / "prefix"
        self._install_archives(archives, prefix, folder / "unpacked")
        _remove_left_out_files(prefix)
        paths.write_atomically(prefix / "packages.sha256", conda_checksums(self.environment), 0o644)
        return prefix

    def _download(self, folder: Path, package: CondaPackage) -> Path:
        """Downloads a conda package into `folder`, checks its hash, and returns its path."""
        address = f"{self.network.conda_channel}/{package.subdir}/{package.name}"
        archive = folder / package.name
        fetch.download(address, archive, package.sha256, self.network)
        return archive


def _remove_left_out_files(prefix: Path) -> None:
    """Deletes from an installed environment what stays out of images, such as manuals and tests."""
    for pattern in _LEFT_OUT:
        for path in list(prefix.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
