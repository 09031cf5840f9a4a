"""The index of the store: every certificate, withdrawal and publication.

`pick` reads it all, so this imports little, and reads only the head of each certificate.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from imagesmith._util import paths
from imagesmith.model.finding import Finding
from imagesmith.store.entry import Entry

_HEAD, _REST = 1 << 14, b',\n "checks": ['
_NAME = re.compile(r"sm(\d+)-(\d{8}T\d{6}\.\d+Z)(?:-([a-z-]+))?")


@dataclass(frozen=True)
class Publication:
    config_digest: str
    arch: int
    pinned: str
    tags: tuple[str, ...]  # none until it has been finished
    public_keys: tuple[str, ...]  # every one that it was signed with, in PEM form
    created: datetime

    @property
    def repository(self) -> str:
        return self.pinned.partition("@")[0]


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    environments: list[Entry] = field(
        default_factory=list
    )  # apart, so that none passes for an image
    withdrawals: list[tuple[str, int, datetime, str]] = field(default_factory=list)
    publications: list[Publication] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)

    def with_environments(self) -> "Ledger":
        """For listing them beside the images."""
        return replace(self, entries=[*self.entries, *self.environments])

    def standing(self, remote: Iterable[Entry] = ()) -> dict[str, dict[int, Entry]]:
        """Returns the entry that counts for each config digest and arch.

        `error` and `inspected` overturn nothing. Only a later pass here lifts a withdrawal, and
        a registry's certificate, which has another host's clock, lifts no failure at all.
        """
        found: dict[str, dict[int, Entry]] = {}
        passed: dict[tuple[str, int], datetime] = {}
        for entry in sorted(self.entries, key=lambda e: (e.is_decisive, e.created)):
            found.setdefault(entry.config_digest, {})[entry.arch] = entry
            if entry.verdict == "certified":
                passed[entry.config_digest, entry.arch] = entry.created
        for entry in remote:
            own = found.setdefault(entry.config_digest, {}).get(entry.arch)
            is_older = own and own.verdict == "certified" and own.created <= entry.created
            if not (own and own.is_decisive) or is_older:
                found[entry.config_digest][entry.arch] = entry
        for digest, arch, when, why in sorted(self.withdrawals, key=lambda w: w[2]):
            last = found.get(digest, {}).get(arch)
            if last and passed.get((digest, arch), when) <= when:
                found[digest][arch] = replace(last, verdict="withdrawn", created=when, reason=why)
        return found

    def overrules(self, remote: Entry) -> bool:
        """Whether a failure, withdrawal or bug known here voids a registry's certificate."""
        own = [entry for entry in self.entries if entry.config_digest == remote.config_digest]
        last = replace(self, entries=own).standing([remote])[remote.config_digest][remote.arch]
        return last.verdict != "certified" or bool(last.blocking_bugs)

    def mark_removed(
        self, remote: Sequence[Entry], repositories: Collection[str], archs: Collection[int]
    ) -> None:
        """Marks as withdrawn each publication that a survey for `archs` no longer found."""
        signed = {(entry.remote, entry.arch) for entry in remote}
        gone = set()
        for found in [p for p in self.publications if p.tags and p.repository in repositories]:
            if (not archs or found.arch in archs) and (found.pinned, found.arch) not in signed:
                why = f"its certificate is gone from {found.repository}"
                self.withdrawals.append((found.config_digest, found.arch, found.created, why))
                gone.add(found)
        self.publications = [each for each in self.publications if each not in gone]
        vars(self).pop("_by_image", None)

    def was_withdrawn(self, digest: str) -> set[int]:
        return {arch for known, arch, *_ in self.withdrawals if known == digest}

    def published(self, entry: Entry) -> list[Publication]:
        """Those that were finished, the latest first."""
        found = (p for p in self.begun(entry.config_digest, entry.arch) if p.tags)
        return sorted(found, key=lambda publication: publication.created, reverse=True)

    def begun(self, digest: str, arch: int) -> list[Publication]:
        return self._by_image.get((digest, arch), [])

    @cached_property
    def _by_image(self) -> dict[tuple[str, int], list[Publication]]:
        found: dict[tuple[str, int], list[Publication]] = {}
        for each in self.publications:
            found.setdefault((each.config_digest, each.arch), []).append(each)
        return found

    def damaged_publications(self, digest: str, arch: int) -> list[Path]:
        folder = paths.state_dir() / "published" / digest[7:]
        return [p for p in self.damaged if p.parent == folder and p.name.startswith(f"sm{arch}-")]

    def still_published(self, digest: str, arch: int) -> list[Finding]:
        """For an image that has proved bad."""
        remedy = f"Run `imagesmith withdraw {digest[7:19]} --arch {arch}`."
        return [
            Finding("still-published", f"Others can still pick it as {found.pinned}.", remedy)
            for found in self.begun(digest, arch)
        ] + [
            Finding(
                "still-published", f"It was published, as the damaged {path} once said.", remedy
            )
            for path in self.damaged_publications(digest, arch)
        ]


def read_ledger(digest: str = "") -> Ledger:
    """Reads all of it, or what it holds of one image."""
    ledger, unread = Ledger(), []
    for kind in ("certificates", "withdrawn", "published"):
        for path in _files(Path(kind, digest[7:])):
            try:
                _add(ledger, kind, path)
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                ledger.damaged.append(path)
                unread.append((kind, path))
    for kind, path in unread:  # bad news that cannot be read still counts, by the file's name
        named = _NAME.fullmatch(path.stem)
        if named and (named[3] in ("failed", "jit-only") or kind == "withdrawn"):
            when, why = datetime.fromisoformat(named[2]), f"{path} cannot be read"
            ledger.withdrawals.append((f"sha256:{path.parent.name}", int(named[1]), when, why))
    return ledger


def _files(below: Path) -> Iterator[Path]:
    for folder, _, names in os.walk(paths.state_dir() / below):
        yield from (Path(folder, name) for name in names if name.endswith(".json"))


def _add(ledger: Ledger, kind: str, path: Path) -> None:
    with path.open("rb") as file:
        data = file.read(_HEAD)
        head, rest, _ = data.partition(_REST)
        fields = json.loads(head + b"}" if rest else data + file.read())
    if kind == "certificates":
        entry = Entry.from_fields(fields, path)
        _require_its_name(path, entry.config_digest, entry.arch, entry.created, entry.verdict)
        (ledger.environments if entry.is_environment else ledger.entries).append(entry)
        return
    key = (str(fields["config_digest"]), int(fields["arch"]))
    created = datetime.fromisoformat(fields["created"]).astimezone(UTC)
    if kind == "withdrawn":
        _require_its_name(path, *key, created, None)
        ledger.withdrawals.append((*key, created, str(fields["reason"])))
    else:
        tags, keys = tuple(map(str, fields["tags"])), tuple(map(str, fields["public_keys"]))
        if path != _path(kind, *key, _key(str(fields["pinned"]))):
            raise ValueError("it does not say what its name does")
        ledger.publications.append(Publication(*key, str(fields["pinned"]), tags, keys, created))


def _require_its_name(
    path: Path, digest: str, arch: int, created: datetime, verdict: str | None
) -> None:
    """A spoiled file may still parse, and would then speak of another image, arch or day."""
    if named := _NAME.fullmatch(path.stem):
        said = (path.parent.name, int(named[1]), datetime.fromisoformat(named[2]), named[3])
        if said != (digest[7:], arch, created, verdict):
            raise ValueError("it does not say what its name does")


def history(digest: str, arch: int) -> list[tuple[datetime, Path]]:
    """Lists the certificates and withdrawals of an image, each with its time."""
    folders = (paths.state_dir() / kind / digest[7:] for kind in ("certificates", "withdrawn"))
    named = ((_NAME.match(path.name), path) for f in folders for path in f.glob(f"sm{arch}-*"))
    return [(datetime.fromisoformat(name[2]), path) for name, path in named if name]


def latest_file(digest: str, arch: int) -> tuple[datetime, Path] | None:
    return max(history(digest, arch), default=None)


def next_time(digest: str, arch: int, at_least: datetime | None = None) -> datetime:
    """Now or `at_least`, but after all that is stored for the image, whatever the clock says."""
    when, last = at_least or datetime.now(UTC), latest_file(digest, arch)
    return max(when, last[0] + timedelta(microseconds=1)) if last else when


def has_failed_since(digest: str, arch: int, since: datetime) -> bool:
    later = (path for when, path in history(digest, arch) if when >= since)
    return any(not path.stem.endswith(("certified", "inspected", "error")) for path in later)


def store_lock() -> AbstractContextManager[object]:
    """Locks the store, so that tags change in the same order as the verdicts behind them."""
    from filelock import FileLock

    return FileLock(paths.state_dir() / "record.lock")


def store_withdrawal(digest: str, arch: int, reason: str) -> None:
    with store_lock():
        when = next_time(digest, arch)
        _note("withdrawn", digest, arch, f"{when:%Y%m%dT%H%M%S.%fZ}", when, reason=reason)


def store_publication(
    entry: Entry, pinned: str, tags: Sequence[str], public_keys: Collection[str]
) -> None:
    digest, arch = entry.config_digest, entry.arch
    fields = {"pinned": pinned, "tags": [*tags], "public_keys": sorted(public_keys)}
    _note("published", digest, arch, _key(pinned), next_time(digest, arch), **fields)


def delete_publication(digest: str, arch: int, pinned: str) -> None:
    _path("published", digest, arch, _key(pinned)).unlink(missing_ok=True)


def _key(pinned: str) -> str:
    return sha256(pinned.encode()).hexdigest()[:16]


def _path(kind: str, digest: str, arch: int, name: str) -> Path:
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        raise ValueError("a digest is malformed")
    return paths.state_dir() / kind / digest[7:] / f"sm{arch}-{name}.json"


def _note(kind: str, digest: str, arch: int, name: str, when: datetime, **more: object) -> None:
    fields = {"schema": 1, "created": when.isoformat(), "config_digest": digest}
    text = json.dumps({**fields, "arch": str(arch), **more}, indent=1)
    paths.write_atomically(_path(kind, digest, arch, name), text + "\n")
