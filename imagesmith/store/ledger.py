"""Reads the ledger: every certificate, withdrawal and publication that this host has stored.

`pick` reads the whole ledger. To be quick, this module imports little, and reads only the head of
each certificate.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from imagesmith._util import paths
from imagesmith.model.finding import Finding
from imagesmith.store.entry import Entry

# A certificate's head ends where its list of checks starts.
_HEAD_BYTES = 1 << 14
_END_OF_HEAD = b',\n "checks": ['
# The name of a certificate's file. The name of a withdrawal's file has no verdict.
_FILE_NAME = re.compile(r"sm(?P<arch>\d+)-(?P<time>\d{8}T\d{6}\.\d+Z)(?:-(?P<verdict>[a-z-]+))?")


class Withdrawal(NamedTuple):
    """Says that an image's certificate for one arch was taken back."""

    config_digest: str
    arch: int
    created: datetime
    reason: str


@dataclass(frozen=True)
class Publication:
    """Says that this host has published an image for one arch, or has begun to."""

    config_digest: str
    arch: int
    pinned: str  # the reference by digest
    tags: tuple[str, ...]  # empty until the publication is finished
    public_keys: tuple[str, ...]  # every key that has signed the image, in PEM form
    created: datetime

    @property
    def repository(self) -> str:
        return self.pinned.partition("@")[0]


@dataclass
class Ledger:
    """Holds what this host has stored about images, and works out which verdict counts."""

    entries: list[Entry] = field(default_factory=list)
    # Environments are kept apart, so that none is taken for an image.
    environments: list[Entry] = field(default_factory=list)
    withdrawals: list[Withdrawal] = field(default_factory=list)
    publications: list[Publication] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)  # files that could not be read

    def with_environments(self) -> "Ledger":
        """Returns a copy whose `entries` include the environments, for listing both together."""
        return replace(self, entries=[*self.entries, *self.environments])

    def standing(self, remote: Iterable[Entry] = ()) -> dict[str, dict[int, Entry]]:
        """Returns the entry whose verdict counts now, by config digest and then by arch.

        `remote` holds certificates from registries. `error` and `inspected` overrule nothing.
        Only a later pass on this host lifts a withdrawal.
        """
        standing: dict[str, dict[int, Entry]] = {}
        last_pass: dict[tuple[str, int], datetime] = {}
        for entry in sorted(self.entries, key=lambda entry: (entry.is_decisive, entry.created)):
            standing.setdefault(entry.config_digest, {})[entry.arch] = entry
            if entry.verdict == "certified":
                last_pass[entry.config_digest, entry.arch] = entry.created

        for entry in remote:
            by_arch = standing.setdefault(entry.config_digest, {})
            if _remote_replaces_local(entry, by_arch.get(entry.arch)):
                by_arch[entry.arch] = entry

        withdrawals = sorted(self.withdrawals, key=lambda withdrawal: withdrawal.created)
        for digest, arch, withdrawn_at, reason in withdrawals:
            current = standing.get(digest, {}).get(arch)
            passed_at = last_pass.get((digest, arch))
            if current is None or (passed_at and passed_at > withdrawn_at):
                continue
            standing[digest][arch] = replace(
                current, verdict="withdrawn", created=withdrawn_at, reason=reason
            )
        return standing

    def overrules(self, remote: Entry) -> bool:
        """Returns whether this host distrusts a certificate from a registry.

        That is so if the image has failed here, was withdrawn here, or has a known bug.
        """
        digest = remote.config_digest
        local_entries = [entry for entry in self.entries if entry.config_digest == digest]
        standing = replace(self, entries=local_entries).standing([remote])
        current = standing[digest][remote.arch]
        return current.verdict != "certified" or bool(current.blocking_bugs)

    def mark_removed(
        self, remote: Sequence[Entry], repositories: Collection[str], archs: Collection[int]
    ) -> None:
        """Treats a publication as withdrawn if its registry no longer has its certificate.

        `remote` is what a survey of `repositories` found for `archs`, or for every arch if `archs`
        is empty. Only this object changes; no file does.
        """
        still_signed = {(entry.remote, entry.arch) for entry in remote}
        kept = []
        for publication in self.publications:
            arch, repository = publication.arch, publication.repository
            was_surveyed = repository in repositories and (not archs or arch in archs)
            if publication.tags and was_surveyed and (publication.pinned, arch) not in still_signed:
                reason = f"its certificate is gone from {repository}"
                withdrawal = Withdrawal(
                    publication.config_digest, arch, publication.created, reason
                )
                self.withdrawals.append(withdrawal)
            else:
                kept.append(publication)
        self.publications = kept
        vars(self).pop("_publications_by_image", None)  # the cached value is out of date

    def was_withdrawn(self, digest: str) -> set[int]:
        """Returns the archs on which the image was ever withdrawn."""
        return {entry.arch for entry in self.withdrawals if entry.config_digest == digest}

    def published(self, entry: Entry) -> list[Publication]:
        """Returns the finished publications of the entry's image and arch, the latest first."""
        publications = self.begun(entry.config_digest, entry.arch)
        finished = [publication for publication in publications if publication.tags]
        return sorted(finished, key=lambda publication: publication.created, reverse=True)

    def begun(self, digest: str, arch: int) -> list[Publication]:
        """Returns all publications of an image for an arch, also the unfinished publications."""
        return self._publications_by_image.get((digest, arch), [])

    @cached_property
    def _publications_by_image(self) -> dict[tuple[str, int], list[Publication]]:
        """Groups the publications by config digest and arch."""
        groups: dict[tuple[str, int], list[Publication]] = {}
        for publication in self.publications:
            groups.setdefault((publication.config_digest, publication.arch), []).append(publication)
        return groups

    def damaged_publications(self, digest: str, arch: int) -> list[Path]:
        """Returns the unreadable files that once recorded a publication of the image and arch."""
        folder = paths.state_dir() / "published" / digest[7:]
        in_folder = [path for path in self.damaged if path.parent == folder]
        return [path for path in in_folder if path.name.startswith(f"sm{arch}-")]

    def still_published(self, digest: str, arch: int) -> list[Finding]:
        """Returns a warning for each place where an image that has proved bad is published."""
        messages = []
        for publication in self.begun(digest, arch):
            messages.append(f"Others can still pick it as {publication.pinned}.")
        for path in self.damaged_publications(digest, arch):
            messages.append(f"It was published, as the damaged {path} once said.")
        remedy = f"Run `imagesmith withdraw {digest[7:19]} --arch {arch}`."
        return [Finding("still-published", message, remedy) for message in messages]


def _remote_replaces_local(remote: Entry, local: Entry | None) -> bool:
    """Returns whether a registry's certificate counts in place of this host's own entry.

    A registry's certificate never lifts a failure, since its time is from another host's clock.
    """
    if local is None or not local.is_decisive:
        return True
    return local.verdict == "certified" and local.created <= remote.created


def read_ledger(digest: str = "") -> Ledger:
    """Reads the whole ledger from the state folder, or only the part about one config digest."""
    ledger = Ledger()
    unreadable = []
    for kind in ("certificates", "withdrawn", "published"):
        for path in _json_files(paths.state_dir() / kind / digest[7:]):
            try:
                _add_file(ledger, kind, path)
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                ledger.damaged.append(path)
                unreadable.append((kind, path))

    # A failure or a withdrawal that cannot be read still counts, by the name of its file.
    for kind, path in unreadable:
        name = _FILE_NAME.fullmatch(path.stem)
        if name and (kind == "withdrawn" or name["verdict"] in ("failed", "jit-only")):
            withdrawal = Withdrawal(
                config_digest=f"sha256:{path.parent.name}",
                arch=int(name["arch"]),
                created=datetime.fromisoformat(name["time"]),
                reason=f"{path} cannot be read",
            )
            ledger.withdrawals.append(withdrawal)
    return ledger


def _json_files(root: Path) -> Iterator[Path]:
    """Yields every JSON file below a folder."""
    for folder, _, names in os.walk(root):
        for name in names:
            if name.endswith(".json"):
                yield Path(folder, name)


def _read_head(path: Path) -> Any:
    """Parses a stored JSON file. Of a certificate, it reads only the fields before the checks."""
    with path.open("rb") as file:
        start = file.read(_HEAD_BYTES)
        head, end_of_head, _ = start.partition(_END_OF_HEAD)
        if end_of_head:
            return json.loads(head + b"}")
        return json.loads(start + file.read())


def _add_file(ledger: Ledger, kind: str, path: Path) -> None:
    """Adds a stored file to the ledger, or raises if it is damaged. `kind` is its top folder."""
    fields = _read_head(path)
    if kind == "certificates":
        entry = Entry.from_fields(fields, path)
        _require_matching_name(path, entry.config_digest, entry.arch, entry.created, entry.verdict)
        if entry.is_environment:
            ledger.environments.append(entry)
        else:
            ledger.entries.append(entry)
        return

    digest, arch = str(fields["config_digest"]), int(fields["arch"])
    created = datetime.fromisoformat(fields["created"]).astimezone(UTC)
    if kind == "withdrawn":
        _require_matching_name(path, digest, arch, created, None)
        ledger.withdrawals.append(Withdrawal(digest, arch, created, str(fields["reason"])))
        return

    pinned = str(fields["pinned"])
    tags = tuple(map(str, fields["tags"]))
    public_keys = tuple(map(str, fields["public_keys"]))
    if path != _publication_path(digest, arch, pinned):
        raise ValueError("it does not say what its name does")
    ledger.publications.append(Publication(digest, arch, pinned, tags, public_keys, created))


def _require_matching_name(
    path: Path, digest: str, arch: int, created: datetime, verdict: str | None
) -> None:
    """Raises ValueError if a file's path gives other values than those that were read from it.

    A damaged file may still parse, and would then speak of another image, arch or day.
    """
    name = _FILE_NAME.fullmatch(path.stem)
    if name is None:
        return
    time_in_name = datetime.fromisoformat(name["time"])
    in_path = (path.parent.name, int(name["arch"]), time_in_name, name["verdict"])
    if in_path != (digest[7:], arch, created, verdict):
        raise ValueError("it does not say what its name does")


def history(digest: str, arch: int) -> list[tuple[datetime, Path]]:
    """Lists the time and the file of each certificate and withdrawal of an image on an arch."""
    files = []
    for kind in ("certificates", "withdrawn"):
        for path in (paths.state_dir() / kind / digest[7:]).glob(f"sm{arch}-*"):
            if name := _FILE_NAME.match(path.name):
                files.append((datetime.fromisoformat(name["time"]), path))
    return files


def latest_file(digest: str, arch: int) -> tuple[datetime, Path] | None:
    """Returns the time and the file of the image's newest certificate or withdrawal on an arch."""
    return max(history(digest, arch), default=None)


def next_time(digest: str, arch: int, at_least: datetime | None = None) -> datetime:
    """Returns the time for a new file about an image: `at_least`, or else the present.

    The time is moved to after the image's newest file, so the order holds if the clock goes back.
    """
    time = at_least or datetime.now(UTC)
    latest = latest_file(digest, arch)
    if latest is None:
        return time
    latest_time, _ = latest
    return max(time, latest_time + timedelta(microseconds=1))


def has_failed_since(digest: str, arch: int, since: datetime) -> bool:
    """Returns whether the image has failed or was withdrawn on the arch, at `since` or later."""
    for time, path in history(digest, arch):
        if time >= since and not path.stem.endswith(("certified", "inspected", "error")):
            return True
    return False


def store_lock() -> AbstractContextManager[object]:
    """Returns the store's lock, which makes tags change in the same order as their verdicts."""
    from filelock import FileLock  # slow to import

    return FileLock(paths.state_dir() / "record.lock")


def store_withdrawal(digest: str, arch: int, reason: str) -> None:
    """Records on this host that the image's certificate for the arch is taken back."""
    with store_lock():
        created = next_time(digest, arch)
        path = _record_path("withdrawn", digest, arch, f"{created:%Y%m%dT%H%M%S.%fZ}")
        _write_record(path, digest, arch, created, {"reason": reason})


def store_publication(
    entry: Entry, pinned: str, tags: Sequence[str], public_keys: Collection[str]
) -> None:
    """Records that the entry's image is published as `pinned`. No `tags` means "not finished"."""
    digest, arch = entry.config_digest, entry.arch
    details = {"pinned": pinned, "tags": list(tags), "public_keys": sorted(public_keys)}
    path = _publication_path(digest, arch, pinned)
    _write_record(path, digest, arch, next_time(digest, arch), details)


def delete_publication(digest: str, arch: int, pinned: str) -> None:
    """Deletes this host's record that the image was published as `pinned`, if there is one."""
    _publication_path(digest, arch, pinned).unlink(missing_ok=True)


def _publication_path(digest: str, arch: int, pinned: str) -> Path:
    """Returns the file that records the publication of an image as `pinned`."""
    return _record_path("published", digest, arch, sha256(pinned.encode()).hexdigest()[:16])


def _record_path(kind: str, digest: str, arch: int, name: str) -> Path:
    """Returns the path for a withdrawal or a publication. A malformed digest raises ValueError."""
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        raise ValueError("a digest is malformed")
    return paths.state_dir() / kind / digest[7:] / f"sm{arch}-{name}.json"


def _write_record(
    path: Path, digest: str, arch: int, created: datetime, details: Mapping[str, object]
) -> None:
    """Writes a withdrawal or a publication as JSON: the common fields, and then `details`."""
    fields = {
        "schema": 1,
        "created": created.isoformat(),
        "config_digest": digest,
        "arch": str(arch),
        **details,
    }
    paths.write_atomically(path, json.dumps(fields, indent=1) + "\n")
