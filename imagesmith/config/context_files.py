"""Lists the files of a folder that go into a build."""

from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.text_files import read_text

MARK = "Rendered by imagesmith"
_NEVER = (".git", ".hg", ".env", ".env.*", ".envrc", ".netrc", ".pypirc", "__pycache__")
_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# A package cannot be built without these, whatever .dockerignore says.
_DESCRIBING = ("pyproject.toml", "setup.*", "README*", "LICEN[CS]E*", "requirements*.txt")
# What an earlier build left could hold code for other archs, and would not be compiled again.
_LEFTOVERS = ("*.egg-info", "*.o", "*.cpython-*.so", "*.abi3.so")

Files = dict[str, Path]  # by their paths from the folder; empty folders and links are among them


def docker_context(folder: Path, ignore_file: Path, private: Collection[Path]) -> Files:
    """Lists what Docker would send, less imagesmith's own output."""
    return _listed(folder, folder, ignore_file, lambda path: path in private)


def project_files(folder: Path, root: Path, private: Collection[Path]) -> Files:
    """Goes by the .dockerignore of `root`. Secrets and environments stay out, whatever it says."""
    folder, root = folder.resolve(), root.resolve()
    root = root if folder.is_relative_to(root) else folder
    return _listed(folder, root, root / ".dockerignore", lambda p: p in private or _is_private(p))


def source_files(folder: Path, root: Path, private: Collection[Path]) -> Files:
    """Lists what a package is built from."""
    found = project_files(folder, root, private)
    for pattern in _DESCRIBING:
        found |= {path.name: path for path in sorted(folder.glob(pattern)) if path.is_file()}
    return {name: path for name, path in found.items() if not _is_leftover(Path(name))}


def _listed(
    folder: Path, root: Path, ignore_file: Path, is_left_out: Callable[[Path], bool]
) -> Files:
    from docker.utils.build import PatternMatcher  # slow to import

    lines = read_text(ignore_file, "Remove it.").splitlines() if ignore_file.is_file() else []
    patterns = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    matcher = PatternMatcher(patterns)
    has_exceptions = any(pattern.startswith("!") for pattern in patterns)
    ours = (paths.state_dir().resolve(), paths.cache_dir().resolve())
    folder, root = folder.resolve(), root.resolve()

    def is_ignored(path: Path) -> bool:
        """The last pattern that matches it, or a folder above it, decides."""
        relative, ignored = path.relative_to(root), False
        for pattern in matcher.patterns[:-1]:  # the last is the library's own, for .dockerignore
            if any(pattern.match(str(each)) for each in (relative, *relative.parents[:-1])):
                ignored = not pattern.exclusion
        return ignored

    def walk(parent: Path) -> Iterator[Path]:
        for path in sorted(parent.iterdir()):
            if path in ours or is_left_out(path) or _is_rendered(path):
                continue
            is_folder = path.is_dir() and not path.is_symlink()
            if is_folder and any(path.iterdir()):
                yield from walk(path) if has_exceptions or not is_ignored(path) else ()
            elif (is_folder or path.is_file() or path.is_symlink()) and not is_ignored(path):
                yield path

    return {str(path.relative_to(folder)): path for path in walk(folder)}


def _is_private(path: Path) -> bool:
    if _matches(path.name, _NEVER):
        return True
    if path.suffix == ".key" and path.is_file():  # such as the one that signs certificates
        with path.open("rb") as file:
            return b"PRIVATE KEY-----" in file.read(200)
    return path.is_dir() and any((path / name).exists() for name in _OF_AN_ENVIRONMENT)


def _is_rendered(folder: Path) -> bool:
    dockerfile = folder / "Dockerfile"
    return dockerfile.is_file() and MARK.encode() in dockerfile.read_bytes()


def _is_leftover(relative: Path) -> bool:
    is_output = relative.parts[0] in ("build", "dist") and len(relative.parts) > 1
    return is_output or any(_matches(part, _LEFTOVERS) for part in relative.parts)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
