"""The steps of `pick`. The module imports little, so that the command answers at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from imagesmith._util.text import some
from imagesmith.compat import forward
from imagesmith.model.answers import picking as answers
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.packages import jit_waived_packages, waived_packages
from imagesmith.model.progress import Progress
from imagesmith.options.picking import Wish
from imagesmith.pick import selection
from imagesmith.pick.rules import Need, is_by_forward_compatibility
from imagesmith.pick.selection import Picked, Sources
from imagesmith.store.entry import Entry
from imagesmith.workflows.local_images import LocalImages
from imagesmith.workflows.need import read_need
from imagesmith.workflows.store import certificate_of, open_ledger

if TYPE_CHECKING:
    from imagesmith.publish.trust import Trust


def pick(wish: Wish, engine_name: str, progress: Progress) -> answers.Pick:
    """Finds the best certified image for the wish, or else a command that would build one."""
    picker = Picker(wish, engine_name, progress)
    return picker.report(picker.choose())


class ImageFinder:
    """Finds certified images. It reaches the engine and registries only when it needs them."""

    def __init__(
        self, wish: Wish, engine_name: str, progress: Progress, may_download: bool = False
    ) -> None:
        """Reads the store. `may_download` allows fetching the embedded engine."""
        self.wish = wish
        self.progress = progress
        self.ledger = open_ledger(progress)
        self.local_images = LocalImages(self.ledger, engine_name, progress, may_download)
        self._confirmations: dict[tuple[object, ...], Finding | None] = {}

    @cached_property
    def trust(self) -> "Trust":
        """Returns the public keys and the registries whose signed certificates count."""
        from imagesmith.publish.trust import Trust  # slow to import

        return Trust(self.progress, self.wish.key, self.wish.sources)

    def sources(self, archs: Sequence[int]) -> Sources:
        """Returns this host's store, and what the registries hold for these archs."""
        remote_entries = []
        if self.wish.sources:
            published = self.trust.survey(self.ledger, archs)
            remote_entries = [signed.entry for signed in published]
        if self.wish.matrix:
            from imagesmith.workflows.projects import require_known_matrix  # slow to import

            require_known_matrix(self.wish.matrix, self._all_entries(remote_entries))
        has_image = self.local_images.has
        return Sources(self.ledger, has_image, self._confirm_signature, remote_entries)

    def _all_entries(self, remote_entries: Sequence[Entry]) -> Iterator[Entry]:
        """Yields the entries at hand. Only if more are wanted, it surveys the other archs too."""
        yield from self.ledger.entries
        yield from remote_entries
        if self.wish.sources:
            for signed in self.trust.survey(self.ledger):
                yield signed.entry

    def _confirm_signature(self, reference: str, archs: Sequence[int]) -> Finding | None:
        """Asks the registry whether the image is still signed for the archs. Returns why not."""
        question = (reference, *archs)
        if question not in self._confirmations:
            self._confirmations[question] = self.trust.confirm(reference, archs, self.ledger)
        return self._confirmations[question]

    def list_rejected(self, picked: Picked) -> list[answers.Rejected]:
        """Lists the images that lost, and those whose signatures failed, each with the reasons."""
        rejected = []
        for loser, reasons in picked.losers:
            name = loser.entry(picked.need).name
            rejected.append(
                answers.Rejected(
                    name=name, config_digest=loser.config_digest, reasons=tuple(reasons)
                )
            )
        if self.wish.sources:
            for name, reason in self.trust.unverified.items():
                rejected.append(answers.Rejected(name=name, config_digest=None, reasons=(reason,)))
        return rejected

    def report_rejected(self, rejected: Sequence[answers.Rejected]) -> None:
        """Tells the user why each of these images was not picked."""
        for image in rejected:
            title = f"\nNot {image.name}"
            if image.config_digest:
                title += f" ({image.config_digest[7:19]})"
            self.progress.notice(title)
            reasons = [f"  {reason.code}: {reason.message}" for reason in image.reasons]
            self.progress.notice("\n".join(reasons))


class Picker(ImageFinder):
    """Chooses a certified image for one host."""

    def __init__(
        self, wish: Wish, engine_name: str, progress: Progress, may_download: bool = False
    ) -> None:
        """Reads the store and the host."""
        super().__init__(wish, engine_name, progress, may_download)
        self.need, self.host = read_need(wish)

    def choose(self) -> Picked:
        """Ranks the images of this host's store and of the registries, and returns the best."""
        return selection.pick(self.need, self.sources(self.need.archs))

    def report(self, picked: Picked) -> answers.Pick:
        """Tells the user what was picked, or why nothing was, and returns the same as an answer."""
        rejected = self.list_rejected(picked)
        advice = None
        if picked.winner:
            entries = [picked.winner.standing[arch] for arch in self.need.archs]
            answer = self._report_winner(picked.reference, entries)
            findings_to_show = answer.findings
        else:
            from imagesmith.pick.build_command import build_command  # slow to import

            offer = build_command(self.need, self.wish.matrix)
            self._report_no_fit(has_rejected=bool(rejected))
            answer = answers.Pick(
                reference=None, certificates=(), findings=tuple(offer.findings), build=offer.command
            )
            has_obstacles = offer.is_nearest or not offer.command
            findings_to_show = answer.findings if has_obstacles else ()
            advice = self._advice_to_certify(picked) or self._advice_to_name_a_matrix(picked)
            if not advice and offer.command:
                advice = _advice_to_build(offer.command, offer.is_nearest)
        if self.wish.explain:
            answer = replace(answer, rejected=tuple(rejected))
            self.report_rejected(rejected)
        for finding in findings_to_show:
            self.progress.notice(f"{finding.code}: {finding.message} {finding.remedy}")
        if advice:
            self.progress.notice(advice)
        return answer

    def _report_winner(self, reference: str | None, entries: Sequence[Entry]) -> answers.Pick:
        """Tells the user about the picked image's certificates, and returns the answer for it."""
        waived: set[str] = set()
        jit_waived: set[str] = set()
        for entry in entries:
            waived.update(waived_packages(entry.waived))
            jit_waived.update(jit_waived_packages(entry.waived))
        if jit_waived:
            self.progress.notice(f"Its certificate lets {some(sorted(jit_waived))} use the JIT.")
        if waived:
            self.progress.notice(f"Its certificate leaves out {some(sorted(waived))}, as waived.")
        for entry in entries:
            self.progress.notice(
                f"{entry.name}: certified on sm_{entry.arch} on {entry.created:%Y-%m-%d}, "
                f"with driver {entry.driver}."
            )
        tags = self.trust.own_tags_of(reference) if reference and "@" in reference else ()
        if tags:
            self.progress.notice(f"Its tags: {' '.join(tags)}")
        return answers.Pick(
            reference=reference,
            tags=tags,
            certificates=tuple(map(certificate_of, entries)),
            findings=caveats(entries, self.need),
            build=None,
        )

    def _report_no_fit(self, has_rejected: bool) -> None:
        """Tells the user that no image fits, and mentions --explain if that would say more."""
        message = f"No certified image fits {_describe_host(self.need)}."
        if has_rejected and not self.wish.explain:
            message += " --explain says why each was ruled out."
        self.progress.notice(message)

    def _advice_to_certify(self, picked: Picked) -> str | None:
        """Returns advice to certify the newest local image that would fit, if it had been run."""
        untested = []
        for loser, reasons in picked.losers:
            entry = loser.entry(self.need)
            is_untested = entry.verdict == "inspected" and self.local_images.has(entry)
            if is_untested and {reason.code for reason in reasons} == {"not-certified"}:
                untested.append(entry)
        if not untested:
            return None
        newest = max(untested, key=lambda entry: entry.created)
        short_id = newest.image_id.removeprefix("sha256:")[:12]
        return (
            f"{newest.name} is built, but not yet tested. On such a GPU, run:\n"
            f"  imagesmith certify {short_id}"
        )

    def _advice_to_name_a_matrix(self, picked: Picked) -> str | None:
        """Returns advice to add --matrix, if an image was passed over for having no framework."""
        if self.need.project or self.need.contents.releases:
            return None
        matrices = set()
        for loser, reasons in picked.losers:
            entry = loser.entry(self.need)
            codes = [reason.code for reason in reasons]
            if entry.verdict == "inspected" and "not-certified" in codes:
                codes.remove("not-certified")  # with --matrix, the advice is to certify it
            if entry.matrix and not entry.contents.releases and codes == ["not-asked-for"]:
                matrices.add(entry.matrix)
        if not matrices:
            return None
        flags = some([f"--matrix {name}" for name in sorted(matrices)])
        return f"An image with no framework is picked only from a named matrix. Add one of: {flags}"


def caveats(entries: Sequence[Entry], need: Need) -> tuple[Finding, ...]:
    """Returns the image's known bugs, and a note if it relies on its own newer libcuda."""
    bugs, notes = [], []
    for entry in entries:
        bugs += [bug.finding for bug in entry.bugs]
        if entry.compat_driver and is_by_forward_compatibility(entry, need):
            host_driver = need.driver_on(entry.arch) or ""
            notes.append(forward.relied_on(entry.compat_driver.version, host_driver))
    return tuple(dict.fromkeys(bugs + notes))


def _advice_to_build(command: str, is_nearest: bool) -> str:
    """Returns advice to run the build command. `is_nearest` means its image is only similar."""
    image = "the nearest one that works" if is_nearest else "one"
    return f"To make {image}, run this on a host with such a GPU:\n  {command}"


def _describe_host(need: Need) -> str:
    """Returns the host in words, such as 'sm_80 on linux/amd64 with driver 535'."""
    gpus = [f"sm_{FleetGpu(arch, need.drivers.get(arch))}" for arch in need.archs]
    text = f"{' and '.join(gpus)} on {need.platform}"
    if need.driver:
        text += f" with driver {need.driver}"
    if need.contents.l4t:
        text += f" with L4T {need.contents.l4t}"
    return text
