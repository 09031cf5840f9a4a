"""Gets the facts about wheels: from the shipped data, from the cache, or from the wheels."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from imagesmith._util import disk_cache
from imagesmith._util.code_hash import code_hash
from imagesmith._util.network import Network
from imagesmith._util.text import size
from imagesmith._util.threads import map_in_threads
from imagesmith.model.progress import Progress, Task
from imagesmith.resolve import fetch
from imagesmith.resolve.conda import listing
from imagesmith.resolve.lockfile import LockedFile
from imagesmith.resolve.wheel_code import facts
from imagesmith.resolve.wheel_code.facts import Facts
from imagesmith.resolve.wheel_code.judge import ImageCode, ImageSetting
from imagesmith.resolve.wheel_code.shipped import shipped_facts
from imagesmith.scan.archives import list_zip
from imagesmith.scan.cache import listing_hash
from imagesmith.scan.sources import BrokenStreamError
from imagesmith.scan.window import DamagedError

_AT_ONCE = 4


@dataclass(frozen=True)
class Wheel:
    """The file of a release that an image would install: a wheel, or a conda package."""

    name: str
    version: str
    file: LockedFile
    address: str = field(repr=False)


class WheelStore:
    """Reads each wheel once. A downloaded wheel stays in the cache, where a build finds it."""

    def __init__(self, network: Network, progress: Progress, may_download: bool) -> None:
        self.may_download = may_download
        self._network = network
        self._task = Task(progress, "GPU code")
        self._by_hash: dict[str, Facts] = {}
        self._downloaded: dict[str, Path] = {}  # by hash
        self._judged: dict[tuple[str, ...], ImageCode] = {}

    def known(self, wheel: Wheel) -> Facts | None:
        """Returns a wheel's facts if they are shipped or cached, and otherwise None."""
        sha256 = wheel.file.sha256
        if sha256 not in self._by_hash:
            stored = _stored_facts(wheel)
            if stored is None:
                return None
            self._by_hash[sha256] = stored
        return self._by_hash[sha256]

    def code_of(self, setting: ImageSetting, wheels: Iterable[Wheel]) -> ImageCode:
        """Returns the code of the known wheels for the GPU. Equal images are judged only once."""
        with_code = {}
        hashes = []
        for wheel in wheels:
            wheel_facts = self.known(wheel)
            if wheel_facts:
                with_code[wheel.name] = wheel_facts
                hashes.append(wheel.file.sha256)
        return self._judged.setdefault((repr(setting), *hashes), ImageCode(setting, with_code))

    def read(self, wheels: Sequence[Wheel]) -> None:
        """Reads the wheels whose facts are not known. Unless it may download, only local files."""
        unread = [wheel for wheel in wheels if self.known(wheel) is None]
        if not self.may_download:
            unread = [wheel for wheel in unread if fetch.local_path(wheel.address)]
        if not unread:
            return
        self._task.stage("reading")
        outcome = "error"
        try:
            by_hash = {wheel.file.sha256: wheel for wheel in unread}
            map_in_threads(self._read_one, by_hash.values(), _AT_ONCE)
            outcome = "read"
        finally:
            self._task.done(outcome)

    def discard_downloads(self, kept_hashes: Collection[str]) -> None:
        """Deletes the wheels that this store has downloaded, apart from those with these hashes."""
        for sha256, path in self._downloaded.items():
            if sha256 not in kept_hashes:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()

    def _read_one(self, wheel: Wheel) -> None:
        """Fetches and reads one wheel, and caches its facts."""
        file = wheel.file
        amount = f", {size(file.size)}" if file.size else ""
        self._task.detail(f"{wheel.name} {wheel.version}{amount}")
        in_cache = fetch.cached(file.sha256, file.name)
        if not in_cache.exists():
            self._downloaded[file.sha256] = in_cache
        path = fetch.fetch_file(wheel.address, file.name, file.sha256, self._network)
        wheel_facts = read_wheel(path, file.sha256)
        disk_cache.store(_name_in_cache(file.sha256), facts.to_json(wheel_facts))
        self._by_hash[file.sha256] = wheel_facts


def read_wheel(path: Path, sha256: str) -> Facts:
    """Returns the facts of a wheel on disk. A damaged wheel has none, and its build says why."""
    try:
        if path.suffix == ".whl":
            return facts.facts_of(list_zip(path, lambda name, count: None))
        contents = listing.read_archive(path, sha256)
        return facts.facts_of_conda_package(listing.as_installed(path.name, contents, ()))
    except (DamagedError, BrokenStreamError):
        return {}


def _stored_facts(wheel: Wheel) -> Facts | None:
    """Loads a wheel's facts from the shipped data or the cache. None if neither has them."""
    shipped = shipped_facts(wheel.name, wheel.file.sha256)
    if shipped is not None:
        return shipped
    cached = disk_cache.load(_name_in_cache(wheel.file.sha256))
    return None if cached is None else facts.from_json(cached)


def _name_in_cache(sha256: str) -> str:
    """Returns the name under which the cache keeps the facts of the wheel with this hash."""
    return f"fetched/wheel-code/{_readers_hash()}/{sha256}"


@cache
def _readers_hash() -> str:
    """Hashes the code and the data that decide what is read from a wheel."""
    return code_hash([facts.__name__, listing.__name__], listing_hash())[:16]
