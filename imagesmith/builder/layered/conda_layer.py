"""Installs a locked conda environment on the host, and makes a layer of it."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imagesmith._util import paths, scratch
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith.builder.layered.bytecode import (
    Compiler,
    Python,
    Source,
    is_compiled,
    kept_python,
    run_on_host,
)
from imagesmith.builder.layered.layer import layer_of
from imagesmith.builder.render import conda_checksums
from imagesmith.model.errors import HostError
from imagesmith.model.versions import series
from imagesmith.oci import pieces
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.resolve import fetch
from imagesmith.resolve.lockfile import CondaEnvironment, CondaPackage

# As in the `install-conda` script.
_LEFT_OUT = (
    *("conda-meta", "share/doc", "share/info", "share/man", "lib/*.a", "lib/python3.*/test"),
    *("lib/libcudart.so*", "targets/*/lib/libcudart.so*", "CACHEDIR.TAG"),
)


@dataclass(frozen=True)
class CondaLayer:
    role: str
    environment: CondaEnvironment
    network: Network

    @property
    def key(self) -> str:
        return pieces.key_of("conda", self.role, conda_checksums(self.environment))

    @property
    def python(self) -> Python:
        def run(batch: bytes) -> tuple[bytes, bytes]:
            prefix = self._kept()
            return run_on_host([prefix / "bin/python"], prefix, batch)

        return Python(self.key, series(self.environment.version_of("python")), run)

    def layer(self, compiler: Compiler, meter: Meter) -> Layer:
        def write(tar: TarWriter) -> None:
            if self.role == "python":
                self._write_python(tar, self._kept(), compiler, meter)
            else:
                with scratch.scratch_dir() as folder:
                    self._write(tar, dict(self._walk(self._install(Path(folder)))))

        return layer_of(self.role, [pieces.piece_for(self.key, write)[0]])

    def _kept(self) -> Path:
        """A Python stays in the cache, to compile the packages that are added later."""
        return kept_python(self.key, self._install)

    def _write_python(self, tar: TarWriter, prefix: Path, compiler: Compiler, meter: Meter) -> None:
        files, python = dict(self._walk(prefix)), self.python
        sources = [
            Source(name, path.stat().st_size, path.read_bytes)
            for name, path in files.items()
            if name.startswith("opt/python/lib/") and is_compiled(name) and not path.is_symlink()
        ]
        compiled = {python.bytecode_of(source.path) for source in sources}
        caches = {path.rpartition("/")[0] for path in compiled}
        self._write(tar, {name: path for name, path in files.items() if name not in compiled})
        for folder in sorted(caches - files.keys()):
            tar.add(entry(folder, tarfile.DIRTYPE, 0o755))
        compiler.write(tar, "Python's own modules", sources, python, meter)

    def _write(self, tar: TarWriter, files: dict[str, Path]) -> None:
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

    def _walk(self, prefix: Path) -> Iterator[tuple[str, Path]]:
        found = []
        for folder, folders, names in os.walk(prefix):
            found += [Path(folder, name) for name in (*folders, *names)]
        for path in sorted(found):
            yield f"opt/{self.role}/{path.relative_to(prefix)}", path

    def _install(self, folder: Path) -> Path:
        import asyncio  # these are slow to import

        import rattler

        with ThreadPoolExecutor(6) as pool:
            archives = list(pool.map(partial(self._fetch, folder), self.environment.packages))
        prefix = folder / "prefix"

        async def install() -> None:
            read = rattler.RepoDataRecord.from_package_archive
            await rattler.install(
                [await read(archive) for archive in archives],
                prefix,
                folder / "unpacked",
                execute_link_scripts=False,
                show_progress=False,
                alternative_target_prefix=f"/opt/{self.role}",
            )

        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors share no base class
            message = f"Could not install conda-forge's {self.role}: {error}"
            raise HostError(message, "Pass --builder dockerfile.", "build-failed") from error
        for path in [path for pattern in _LEFT_OUT for path in prefix.glob(pattern)]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        paths.write_atomically(prefix / "packages.sha256", conda_checksums(self.environment), 0o644)
        return prefix

    def _fetch(self, folder: Path, package: CondaPackage) -> Path:
        address = f"{self.network.conda_channel}/{package.subdir}/{package.name}"
        fetch.download(address, folder / package.name, package.sha256, self.network)
        return folder / package.name
