"""Installs a project's conda environment on the host, and makes a layer of it.

The result is the same as that of the `install-environment` script.
"""

import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from imagesmith._util.threads import run_async
from imagesmith.builder.conda_environment import checksums
from imagesmith.builder.layered.conda_layer import PrefixLayer
from imagesmith.model.packages import package_name
from imagesmith.oci import pieces
from imagesmith.resolve.cell import Environment

# In a package's record, these say where the files lay on this host.
_OF_THE_HOST = ("extracted_package_dir", "package_tarball_full_path", "link")


@dataclass(frozen=True)
class EnvironmentLayer(PrefixLayer):
    """Makes the layer that holds a project's conda environment in /opt/venv."""

    environment: Environment
    replaced: tuple[str, ...]  # the distributions that pip would remove

    @property
    def key(self) -> str:
        """Returns the cache key of the environment."""
        return pieces.key_of("environment", checksums(self.environment.locked), self.replaced)

    @property
    def python_version(self) -> str | None:
        """Returns the version of the environment's Python, or None if it has none."""
        return self.environment.python.version if self.environment.python else None

    @cached_property
    def has_link_scripts(self) -> bool:
        """Returns True if a package runs a script as it is installed. That takes an engine."""
        from rattler.package_streaming import PackageArchive  # slow to import

        async def list_files(archive: Path) -> list[str]:
            listing = await (await PackageArchive.from_path(archive)).paths_json()
            return [entry.relative_path.name for entry in listing.paths]

        key = pieces.key_of("link scripts", checksums(self.environment.locked))
        scripts = pieces.recall(key)
        if scripts is None:
            scripts = []
            for archive in self._archives():
                names = run_async(list_files(archive))
                scripts += [name for name in names if name.endswith("-link.sh")]
            pieces.remember(key, scripts)
        return bool(scripts)

    def _archives(self) -> list[Path]:
        return self.environment.channels.fetch_all(self.environment.locked.packages)

    def _install(self, folder: Path) -> Path:
        """Installs the environment inside `folder`, and returns its prefix."""
        prefix = folder / "prefix"
        self._install_archives(self._archives(), prefix, folder / "unpacked")
        (prefix / "CACHEDIR.TAG").unlink(missing_ok=True)
        self._rewrite_records(prefix / "conda-meta")
        for library in list(prefix.glob("lib/python3.*")):
            if not library.is_symlink() and (library / "os.py").is_file():
                _move_to_python3(library)
                self._remove_replaced(library / "site-packages", prefix)
        return prefix

    def _rewrite_records(self, folder: Path) -> None:
        """Makes conda's records name each package's channel, and nothing of this host."""
        (folder / "history").write_bytes(b"")
        packages = {package.name: package for package in self.environment.locked.packages}
        for path in folder.glob("*.json"):
            record = json.loads(path.read_bytes())
            package = packages[record["fn"]]
            record["channel"] = f"file:///run/conda/{package.channel}"
            record["url"] = f"{record['channel']}/{package.subdir}/{package.name}"
            kept = {key: value for key, value in record.items() if key not in _OF_THE_HOST}
            path.write_text(json.dumps(kept, indent=2, sort_keys=True), "utf-8")
            path.chmod(0o644)

    def _remove_replaced(self, site: Path, prefix: Path) -> None:
        """Deletes the files of each replaced distribution, and the folders that this empties."""
        for distribution in list(distributions(path=[str(site)])):
            if package_name(distribution.name or "") not in self.replaced:
                continue
            folders: set[Path] = set()
            for file in distribution.files or ():
                path = (site / file).parent.resolve() / file.name
                if path.is_relative_to(prefix.resolve()) and not path.is_dir():
                    path.unlink(missing_ok=True)
                    folders.update(p for p in path.parents if site.resolve() in p.parents)
            for emptied in sorted(folders, reverse=True):
                shutil.rmtree(emptied / "__pycache__", ignore_errors=True)
                is_metadata = emptied.name.endswith((".dist-info", ".egg-info"))
                if emptied.is_dir() and (is_metadata or not any(emptied.iterdir())):
                    shutil.rmtree(emptied)


def _move_to_python3(library: Path) -> None:
    """Moves lib/python3.X to lib/python3, where wheels go for every Python, and leaves a link."""
    target = library.with_name("python3")
    if target.exists():
        shutil.copytree(target, library, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(target)
    library.rename(target)
    library.symlink_to("python3")
