"""Picks an image. It imports little, to answer at once."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from imagesmith.advice.choice import Need
from imagesmith.advice.pick import Picked, Sources
from imagesmith.advice.pick import pick as pick_image
from imagesmith.certify.entry import Entry
from imagesmith.certify.ledger import read_ledger
from imagesmith.errors import HostError
from imagesmith.findings import Finding
from imagesmith.flows import records
from imagesmith.flows.fields import entry as entry_fields
from imagesmith.flows.need import read_need
from imagesmith.flows.requests import Pick
from imagesmith.progress import Progress

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine
    from imagesmith.flows.trust import Trust


class Picker:
    def __init__(self, wish: Pick, progress: Progress, may_download: bool = False) -> None:
        self.wish, self.progress, self.ledger = wish, progress, read_ledger()
        self.need, self.host = read_need(wish)
        self._may_download = may_download

    @cached_property
    def trust(self) -> "Trust":
        from imagesmith.flows.trust import Trust

        return Trust(self.progress, self.wish.key, self.wish.sources)

    @cached_property
    def engine(self) -> "Engine":
        from imagesmith.engine.connect import connect
        from imagesmith.network import Network

        network = Network.from_host(indexes=False)
        return connect(self.wish.engine, network, self.progress, self._may_download)

    @cached_property
    def _local_ids(self) -> set[str] | None:
        try:
            return self.engine.image_ids()
        except HostError:
            self.progress.notice(
                "No engine answers, so it is not known which images are still here."
            )
            return None

    def _is_local(self, entry: Entry) -> bool:
        if self._local_ids is None:
            return not self.ledger.published(entry)
        return entry.image_id in self._local_ids

    def pick(self) -> Picked:
        records.warn_of_damage(self.ledger, self.progress)
        remote = []
        if self.wish.sources:
            remote = [signed.entry for signed in self.trust.survey(self.ledger, self.need.archs)]

        def confirm(pinned: str, archs: Sequence[int]) -> Finding | None:
            return self.trust.confirm(pinned, archs, self.ledger)

        return pick_image(self.need, Sources(self.ledger, self._is_local, confirm, remote))

    def tell(self, picked: Picked) -> dict[str, Any]:
        """Gives notice of what was picked or why nothing was, and returns the same as fields."""
        say, need = self.progress.notice, picked.need
        losers: list[tuple[str, str | None, list[Finding]]] = [
            (loser.entry(need).name, loser.config_digest, why) for loser, why in picked.losers
        ]
        if self.wish.sources:
            losers += [(name, None, [why]) for name, why in self.trust.unverified.items()]
        fields: dict[str, Any] = {"reference": picked.reference, "certificates": [], "build": None}
        findings: list[Finding] = []
        is_other = False
        if picked.winner:
            entries = [picked.winner.standing[arch] for arch in need.archs]
            fields["certificates"] = [entry_fields(entry) for entry in entries]
            findings = list(dict.fromkeys(bug.finding for entry in entries for bug in entry.bugs))
            for entry in entries:
                say(
                    f"{entry.name}: certified on sm_{entry.arch} on {entry.created:%Y-%m-%d}, "
                    f"with driver {entry.driver}."
                )
        else:
            from imagesmith.advice.next_build import next_build

            fields["build"], findings, is_other = next_build(need, self.wish.matrix)
            hint = "" if self.wish.explain or not losers else " --explain says why each lost."
            say(f"No certified image fits {_describe(need)}.{hint}")
        for name, digest, why in losers if self.wish.explain else ():
            say(f"\nNot {name}" + (f" ({digest[7:19]})" if digest else ""))
            say("\n".join(f"  {finding.code}: {finding.message}" for finding in why))
        for finding in findings:
            say(f"{finding.code}: {finding.message} {finding.remedy}")
        if fields["build"]:
            what = "the nearest one that works" if is_other else "one"
            say(f"To make {what}, run this on a host with such a GPU:\n  {fields['build']}")
        lost = (
            [
                {"name": n, "config_digest": d, "reasons": list(map(asdict, why))}
                for n, d, why in losers
            ]
            if self.wish.explain
            else []
        )
        return {**fields, "findings": list(map(asdict, findings)), "rejected": lost}


def _describe(need: Need) -> str:
    host = " and ".join(f"sm_{arch}" for arch in need.archs) + f" on {need.platform}"
    return (
        host
        + (f" with driver {need.driver}" if need.driver else "")
        + (f" with L4T {need.l4t}" if need.l4t else "")
    )
