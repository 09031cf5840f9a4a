"""Asks rattler for the exact packages of a conda environment."""

import hashlib
import re
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import rattler
from rattler.exceptions import SolverError

from imagesmith._util import conda
from imagesmith._util.addresses import masked, without_login
from imagesmith._util.text import some
from imagesmith._util.threads import run_async
from imagesmith.config.conda_request import Channel, CondaRequest, ListedFile, Spec, archive_parts
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import Platform
from imagesmith.resolve import fetch
from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.conda.contents import Solved
from imagesmith.resolve.lockfile import CondaPackage

_T = TypeVar("_T")
_MOST_LINES = 14  # of the solver's account of a conflict
_REMEDY = "Check the network, or name a mirror in IMAGESMITH_CONDA_CHANNEL or CONDA_CHANNEL_ALIAS."


@dataclass(frozen=True)
class Solver:
    """Solves one environment for one system."""

    request: CondaRequest
    channels: Channels
    platform: Platform
    glibc: str
    cuda: str  # the newest CUDA that the driver and the GPUs take; empty for no GPU

    def solve(
        self, specs: Sequence[Spec], constraints: Sequence[str], earlier: Sequence[str] = ()
    ) -> list[Solved]:
        """Returns the packages that satisfy the specs. `earlier` names the files to prefer."""
        pixi = self.request.pixi
        priority = rattler.ChannelPriority.Flexible
        if pixi and pixi.strict_priority:
            priority = rattler.ChannelPriority.Strict
        all_constraints = [*self.request.constraints, *constraints]
        job = rattler.solve(
            list(self._addresses.values()),
            [self._with_channel(spec) for spec in specs],
            self._gateway,
            self._subdirs,
            locked_packages=self._records_of(earlier),
            virtual_packages=self._system(),
            channel_priority=priority,
            constraints=list(map(rattler.MatchSpec, all_constraints)),
            channel_relations="disabled",
            add_pip_as_python_dependency=not pixi,
        )
        try:
            return [self._from_record(record) for record in self._run(job)]
        except SolverError as error:
            raise self._lacking(specs) or self._conflict(str(error), specs) from None

    def complete(self, listed: Sequence[ListedFile]) -> list[Solved]:
        """Returns listed packages with their SHA-256 and dependencies, which a list may lack."""
        records = {}
        unknown = [file.name for file in listed if not _is_complete(file)]
        for known in self._records_of(unknown):
            records[self._label_of(known), known.subdir, known.file_name] = known
        solved = []
        for file in listed:
            record = records.get((file.channel.label, file.subdir, file.name))
            if _is_complete(file):
                solved.append(_as_solved(file, file.digest, file.size, file.depends or ()))
            elif record and record.sha256 and file.digest in _digests_of(record):
                solved.append(self._from_record(record))
            else:  # the channel has withdrawn it from its index, or has other bytes now
                solved.append(self._from_download(file))
        return solved

    def versions_of(self, spec: Spec) -> list[str]:
        """Lists the versions of a package that the channels have."""
        records = self._query([self._with_channel(Spec(spec.name, channel=spec.channel))])
        return list({str(record.version) for record in records})

    def builds_of(self, name: str, label: str | None) -> list[Solved]:
        """Lists a package's files in one channel, by version and then by the solver's liking."""
        records = self._query([rattler.MatchSpec(name)])
        records = [r for r in records if r.sha256 and self._label_of(r) == label]
        records.sort(key=lambda r: (r.version, r.build_number, str(r.timestamp), r.file_name))
        return [self._from_record(record) for record in records]

    @cached_property
    def _gateway(self) -> rattler.Gateway:
        return conda.gateway(self.channels.network)

    @cached_property
    def _addresses(self) -> dict[str, str]:
        """Returns the address of each channel by its label, in the order of priority."""
        labels = [channel.label for channel in self.request.all_channels]
        return {label: self.channels.address(label) for label in labels}

    @cached_property
    def _labels(self) -> dict[str, str]:
        """Returns the label of each channel, by its address as rattler spells it."""
        labels: dict[str, str] = {}
        for label, address in self._addresses.items():
            labels.setdefault(without_login(rattler.Channel(address).base_url).rstrip("/"), label)
        return labels

    @property
    def _subdirs(self) -> list[rattler.Subdir]:
        return [rattler.Subdir(self.platform.conda), rattler.Subdir("noarch")]

    def _system(self) -> list[rattler.GenericVirtualPackage]:
        """Returns the virtual packages. The CPU is the oldest, unless a spec names a later one."""
        cpu = self.platform.machine
        for spec in self.request.specs:
            level = re.match(r"_x86_64-microarch-level\W+([234])(?:\W+\d+_(\w+))?", spec.text)
            if level:
                cpu = level[2] or f"x86_64_v{level[1]}"
        system = [*conda.linux_system(self.glibc), conda.virtual_package("__archspec", "1", cpu)]
        if self.cuda:
            system.append(conda.virtual_package("__cuda", self.cuda))
        return system

    def _with_channel(self, spec: Spec) -> rattler.MatchSpec:
        """Returns a spec for rattler, with the address of the channel that it is tied to."""
        if spec.channel:
            return rattler.MatchSpec(f"{self._addresses[spec.channel.label]}::{spec.text}")
        return rattler.MatchSpec(spec.text)

    def _query(self, specs: Sequence[rattler.MatchSpec]) -> list[rattler.RepoDataRecord]:
        """Returns the channels' records that match any of the specs."""
        addresses = list(self._addresses.values())
        job = self._gateway.query(addresses, self._subdirs, specs, False, "disabled")
        records = []
        for of_subdir in self._run(job):
            records += of_subdir
        return records

    def _records_of(self, file_names: Sequence[str]) -> list[rattler.RepoDataRecord]:
        """Returns the channels' records of the files with these names."""
        if not file_names:
            return []
        specs = [rattler.MatchSpec(archive_parts(name)[0]) for name in file_names]
        wanted = set(file_names)
        return [record for record in self._query(specs) if record.file_name in wanted]

    def _run(self, job: Coroutine[Any, Any, _T]) -> _T:
        """Runs a job of rattler's. Any failure but a conflict is blamed on the channels."""
        try:
            return run_async(job)
        except SolverError:
            raise
        except Exception as error:  # rattler's errors share no base class
            reason = " ".join(masked(str(error)).split())
            message = f"Could not read a channel of {self.request.source}: {reason}"
            raise HostError(message, _REMEDY, "index-unreachable") from None

    def _label_of(self, record: rattler.RepoDataRecord) -> str:
        """Returns the label of the channel that a record is from."""
        return self._labels[without_login(record.channel or "").rstrip("/")]

    def _from_record(self, record: rattler.RepoDataRecord) -> Solved:
        """Returns a channel's record as a package to lock. An old one may state no SHA-256."""
        channel = Channel(self._label_of(record))
        file = ListedFile(channel, record.subdir, record.file_name, (record.md5 or b"").hex())
        if not record.sha256:
            return self._from_download(file)
        return _as_solved(file, record.sha256.hex(), record.size, record.depends)

    def _from_download(self, file: ListedFile) -> Solved:
        """Downloads a package, checks it against the listed hash, and reads its dependencies."""
        address = self.channels.address_of(file.channel.label, file.subdir, file.name)
        path = fetch.fetch_file(address, file.name, None, self.channels.network)
        with path.open("rb") as content:
            md5 = hashlib.file_digest(content, "md5").hexdigest()
        sha256 = fetch.file_sha256(path)
        if file.digest not in ("", md5, sha256):
            message = f"The channel's {file.name} is not the file that {self.request.source} lists."
            raise UnsatisfiableError(message, "Check the channel, or the hash.", "hash-mismatch")
        record = self._run(rattler.RepoDataRecord.from_package_archive(path))
        return _as_solved(file, sha256, path.stat().st_size, record.depends)

    def _lacking(self, specs: Sequence[Spec]) -> UnsatisfiableError | None:
        """Returns an error that names each spec for which the channels have no file, if any."""
        lines = []
        for spec in specs:
            if spec.name.startswith("__") or self._query([self._with_channel(spec)]):
                continue
            line = f"{spec.place or self.request.source}: the channels have no {spec.text}."
            versions = sorted(self.versions_of(spec), key=rattler.Version, reverse=True)
            if versions:
                line += f" They have {spec.name} {some(versions, 12)}."
            lines.append(line)
        if not lines:
            return None
        remedy = "Use another version or build, or add the channel that has it."
        return UnsatisfiableError("\n".join(lines[:_MOST_LINES]), remedy, "unresolvable")

    def _conflict(self, account: str, specs: Sequence[Spec]) -> UnsatisfiableError:
        """Returns the error for specs that cannot be met, with the first line that is involved."""
        account = masked(account.removeprefix("Cannot solve the request because of: "))
        lines = [line[:200] for line in account.strip().splitlines()][:_MOST_LINES]
        place = self.request.source
        first_position = len(account)
        for spec in specs:
            mention = re.search(rf"(?<![\w.-]){re.escape(spec.name)} ", account)
            if spec.place and mention and mention.start() < first_position:
                place, first_position = spec.place, mention.start()
        system = f"glibc {self.glibc}"
        system += f" and a driver for CUDA {self.cuda}" if self.cuda else " and no GPU"
        remedy = "Loosen or correct that package, or add the channel that has it."
        if "__cuda" in account and not self.cuda:
            remedy = 'Add `cuda = "12"` under [system-requirements], as pixi needs it too.'
        elif "__cuda" in account:
            remedy = "Use builds for an older CUDA, or a newer driver or GPU."
        elif "__glibc" in account:
            remedy = "Use a base with a newer glibc, or an older release of that package."
        message = f"{place}: the conda packages cannot be installed with {system}.\n"
        return UnsatisfiableError(message + "\n".join(lines), remedy, "unresolvable")


def _is_complete(file: ListedFile) -> bool:
    """Returns True if a list states all that the lock needs of a package."""
    return len(file.digest) == 64 and file.depends is not None


def _digests_of(record: rattler.RepoDataRecord) -> tuple[str, ...]:
    """Returns what a list may state as the hash of a record's file, which includes nothing."""
    return "", (record.md5 or b"").hex(), (record.sha256 or b"").hex()


def _as_solved(file: ListedFile, sha256: str, size: int | None, depends: Sequence[str]) -> Solved:
    """Returns a package with its entry for the lock."""
    package = CondaPackage(
        name=file.name, subdir=file.subdir, channel=file.channel.label, sha256=sha256, size=size
    )
    return Solved(package, tuple(depends))
