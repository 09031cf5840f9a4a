"""Gathers what a pick rests on. It imports little, to answer at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from imagesmith._util.text import some
from imagesmith.api._need import read_need
from imagesmith.compat import forward
from imagesmith.model import answers
from imagesmith.model.errors import HostError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.packages import waived_packages
from imagesmith.model.progress import Progress
from imagesmith.options.picking import Wish
from imagesmith.pick.rules import Need, is_by_forward_compatibility
from imagesmith.pick.selection import Picked, Sources
from imagesmith.pick.selection import pick as pick_image
from imagesmith.store.entry import Entry
from imagesmith.workflows.store import certificate_of, open_ledger

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine
    from imagesmith.publish.trust import Trust


class Picker:
    def __init__(
        self, wish: Wish, engine_name: str, progress: Progress, may_download: bool = False
    ) -> None:
        self.wish, self.progress, self.ledger = wish, progress, open_ledger(progress)
        self._engine_name = engine_name
        self.need, self.host = read_need(wish)
        self._may_download = may_download

    @cached_property
    def trust(self) -> "Trust":
        from imagesmith.publish.trust import Trust

        return Trust(self.progress, self.wish.key, self.wish.sources)

    @cached_property
    def engine(self) -> "Engine":
        from imagesmith._util.network import Network
        from imagesmith.engine.connect import connect

        network = Network.from_host(indexes=False)
        return connect(self._engine_name, network, self.progress, self._may_download)

    @cached_property
    def _local_ids(self) -> set[str] | None:
        try:
            return self.engine.image_ids()
        except HostError:
            self.progress.notice(
                "No container engine answers, so it is not known which images are still here."
            )
            return None

    def _is_local(self, entry: Entry) -> bool:
        if self._local_ids is None:
            return not self.ledger.published(entry)
        return entry.image_id in self._local_ids

    def pick(self) -> Picked:
        remote = []
        if self.wish.sources:
            remote = [signed.entry for signed in self.trust.survey(self.ledger, self.need.archs)]

        def confirm(pinned: str, archs: Sequence[int]) -> Finding | None:
            return self.trust.confirm(pinned, archs, self.ledger)

        return pick_image(self.need, Sources(self.ledger, self._is_local, confirm, remote))

    def answer(self, picked: Picked) -> answers.Pick:
        """Gives notice of what was picked or why nothing was, and returns the same as an answer."""
        rejected = [
            answers.Rejected(
                name=loser.entry(self.need).name,
                config_digest=loser.config_digest,
                reasons=tuple(why),
            )
            for loser, why in picked.losers
        ]
        if self.wish.sources:
            for name, why in self.trust.unverified.items():
                rejected.append(answers.Rejected(name=name, config_digest=None, reasons=(why,)))
        if picked.winner:
            entries = [picked.winner.standing[arch] for arch in self.need.archs]
            if waived := sorted({name for e in entries for name in waived_packages(e.waived)}):
                self.progress.notice(f"Its certificate leaves out {some(waived)}, as waived.")
            answer, advice = self._found(picked.reference, entries), ""
            findings_to_show = answer.findings
        else:
            answer, advice, findings_to_show = self._nothing(bool(rejected))
            advice = self._to_certify(picked) or advice
        if self.wish.explain:
            answer = replace(answer, rejected=tuple(rejected))
        for each in answer.rejected:
            digest = f" ({each.config_digest[7:19]})" if each.config_digest else ""
            self.progress.notice(f"\nNot {each.name}{digest}")
            self.progress.notice("\n".join(f"  {f.code}: {f.message}" for f in each.reasons))
        for finding in findings_to_show:
            self.progress.notice(f"{finding.code}: {finding.message} {finding.remedy}")
        if advice:
            self.progress.notice(advice)
        return answer

    def _found(self, reference: str | None, entries: Sequence[Entry]) -> answers.Pick:
        for entry in entries:
            self.progress.notice(
                f"{entry.name}: certified on sm_{entry.arch} on {entry.created:%Y-%m-%d}, "
                f"with driver {entry.driver}."
            )
        bugs = dict.fromkeys(bug.finding for entry in entries for bug in entry.bugs)
        notes = {
            forward.relied_on(entry.compat_driver.version, self.need.driver_on(entry.arch) or "")
            for entry in entries
            if entry.compat_driver and is_by_forward_compatibility(entry, self.need)
        }
        certificates = tuple(map(certificate_of, entries))
        return answers.Pick(
            reference=reference, certificates=certificates, findings=(*bugs, *notes), build=None
        )

    def _to_certify(self, picked: Picked) -> str:
        """Names an image here that would fit, if only it had run on such a GPU."""
        for loser, why in picked.losers:
            entry = loser.entry(self.need)
            is_untested = entry.verdict == "inspected" and self._is_local(entry)
            if is_untested and {each.code for each in why} == {"not-certified"}:
                command = f"imagesmith certify {entry.image_id.removeprefix('sha256:')[:12]}"
                return (
                    f"{entry.name} is built, but not yet tested. On such a GPU, run:\n  {command}"
                )
        return ""

    def _nothing(self, has_losers: bool) -> tuple[answers.Pick, str, tuple[Finding, ...]]:
        """Returns the answer, how to make an image that fits, and what stands in the way."""
        from imagesmith.pick.build_command import build_command  # slow to import

        offer = build_command(self.need, self.wish.matrix)
        hint = (
            " --explain says why each was ruled out."
            if has_losers and not self.wish.explain
            else ""
        )
        self.progress.notice(f"No certified image fits {_describe(self.need)}.{hint}")
        answer = answers.Pick(
            reference=None, certificates=(), findings=tuple(offer.findings), build=offer.command
        )
        what = "the nearest one that works" if offer.is_nearest else "one"
        advice = f"To make {what}, run this on a host with such a GPU:\n  {offer.command}"
        obstacles = answer.findings if offer.is_nearest or not offer.command else ()
        return answer, advice if offer.command else "", obstacles


def _describe(need: Need) -> str:
    gpus = (f"sm_{FleetGpu(arch, need.drivers.get(arch))}" for arch in need.archs)
    host = " and ".join(gpus) + f" on {need.platform}"
    return (
        host
        + (f" with driver {need.driver}" if need.driver else "")
        + (f" with L4T {need.contents.l4t}" if need.contents.l4t else "")
    )
