"""The steps of `pick --fleet`: an image for each node, and the affinity that gets it there."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util.text import some
from imagesmith.config.fleet_file import read_fleet
from imagesmith.frameworks.registry import recipes
from imagesmith.model.answers import picking as answers
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, NodeGroup, archs_of, node_names
from imagesmith.model.progress import Progress
from imagesmith.model.versions import numbers
from imagesmith.options.picking import FleetChoice, Wish
from imagesmith.pick import selection
from imagesmith.pick.affinity import as_affinity, labels_unknown_to_karpenter
from imagesmith.pick.placement import Placement, place, why_unplaced, winning_entry
from imagesmith.pick.rules import Need
from imagesmith.pick.selection import Picked, Sources
from imagesmith.workflows.need import needs_of_nodes
from imagesmith.workflows.pick import ImageFinder, caveats
from imagesmith.workflows.store import certificate_of

_PUBLISH = "Run `imagesmith publish --to REGISTRY/REPO`."


def pick_for_fleet(
    path: Path, wish: Wish, output: FleetChoice, engine_name: str, progress: Progress
) -> answers.Pick:
    """Finds the best certified image for each node, and writes that in the wanted format."""
    if wish.gpu:
        raise InputError("--gpu and --fleet both say what to pick for.", "Give only one of them.")
    fleet = read_fleet(path)
    picker = _FleetPicker(wish, engine_name, progress)
    picks = picker.choose(needs_of_nodes(wish, fleet.groups), output.is_for_a_cluster)
    placements = place(picks, fleet.unread)
    unplaced = picker.describe_unplaced(picks)
    for nodes in fleet.unread:
        unplaced.append(_unplaced(tuple(sorted(nodes.names)), (), [nodes.problem], None))
    answer = answers.Pick(
        reference=placements[0].reference if len(placements) == 1 and not unplaced else None,
        certificates=(),
        findings=tuple(_check_for_one_project(placements, wish)),
        build=None,
        placements=tuple(map(_describe_placement, placements)),
        unplaced=tuple(unplaced),
    )
    if output.is_for_a_cluster:
        from imagesmith.workflows.fleet_output import format_placements  # slow to import

        answer = replace(answer, text=format_placements(placements, output, progress))
    _report_problems(answer, progress)
    if wish.explain:
        answer = replace(answer, rejected=tuple(picker.explain(picks)))
    return answer


class _FleetPicker(ImageFinder):
    """Picks for each kind of node in a fleet, by the rules that `pick` has for one host."""

    def choose(
        self, needs: Mapping[NodeGroup, Need], must_be_published: bool
    ) -> dict[NodeGroup, Picked]:
        """Returns the outcome for each group of nodes. Groups with equal needs share one."""
        sources = self.sources(archs_of(group.gpu for group in needs))
        picks_by_need: dict[object, Picked] = {}
        picks = {}
        for group, need in needs.items():
            key = (need.archs, need.platform, need.driver_on(group.gpu.arch), need.models)
            if key not in picks_by_need:
                picks_by_need[key] = _pick_for_a_node(need, sources, must_be_published)
            picks[group] = picks_by_need[key]
        return picks

    def describe_unplaced(self, picks: Mapping[NodeGroup, Picked]) -> list[answers.Unplaced]:
        """Lists the nodes that no image fits, by arch, driver and processor, each with a build."""
        groups_by_cause: dict[tuple[FleetGpu, str, Finding], list[NodeGroup]] = {}
        reasons_by_pick: dict[int, Finding] = {}  # many groups share a pick
        for group, picked in picks.items():
            if picked.reference:
                continue
            if id(picked) not in reasons_by_pick:
                reasons_by_pick[id(picked)] = why_unplaced(picked)
            cause = (group.gpu, picked.need.platform, reasons_by_pick[id(picked)])
            groups_by_cause.setdefault(cause, []).append(group)
        framework = _only_framework(picks.values()) if groups_by_cause else None
        unplaced = []
        for (_, _, reason), groups in groups_by_cause.items():
            command = None
            obstacles: list[Finding] = []
            if reason.code != "not-published":
                command, obstacles = self._build_to_cover(picks[groups[0]].need, framework)
            gpus = _describe_gpus(groups)
            unplaced.append(_unplaced(node_names(groups), gpus, [reason, *obstacles], command))
        return unplaced

    def explain(self, picks: Mapping[NodeGroup, Picked]) -> list[answers.Rejected]:
        """Tells the user, for each kind of node, why each other image was not picked."""
        picks_by_gpu = {_describe_gpus([group])[0]: picked for group, picked in picks.items()}
        all_rejected = []
        for gpu, picked in picks_by_gpu.items():
            self.progress.notice(f"\nFor {gpu}:")
            rejected = self.list_rejected(picked)
            self.report_rejected(rejected)
            all_rejected += rejected
        return list(dict.fromkeys(all_rejected))

    def _build_to_cover(
        self, need: Need, framework: str | None
    ) -> tuple[str | None, list[Finding]]:
        """Returns the command that builds an image for the need, and what stands in its way.

        The image gets `framework`, unless the user has named a framework or a matrix.
        """
        from imagesmith.pick.build_command import build_command  # slow to import

        if framework and not (self.wish.framework or self.wish.matrix):
            need = replace(need, contents=replace(need.contents, releases=((framework, ""),)))
        offer = build_command(need, self.wish.matrix)
        has_obstacles = offer.is_nearest or not offer.command
        return offer.command, list(offer.findings) if has_obstacles else []


def _only_framework(picks: Iterable[Picked]) -> str | None:
    """Returns the main framework of the picked images, if they agree and imagesmith builds it."""
    frameworks: set[str] = set()
    for picked in picks:
        if picked.winner:
            frameworks.update(winning_entry(picked).contents.frameworks[:1])
    if len(frameworks) == 1 and frameworks <= recipes().keys():
        return frameworks.pop()
    return None


def _pick_for_a_node(need: Need, sources: Sources, must_be_published: bool) -> Picked:
    """Picks among the images in a registry, which nodes can pull, and only then among the rest."""
    fitting, unfit = selection.sort_by_fit(need, sources)
    only_published = replace(sources, is_local=lambda entry: False)
    published = selection.choose(need, only_published, fitting, unfit)
    if published.winner:
        return published
    picked = selection.choose(need, sources, fitting, unfit)
    if picked.winner and must_be_published:
        message = "It fits, but is in no registry that answers, so no node can pull it."
        return Picked(need, losers=[(picked.winner, [Finding("not-published", message, _PUBLISH)])])
    return picked


def _describe_placement(placement: Placement) -> answers.Placement:
    """Converts a placement to the API's answer."""
    return answers.Placement(
        name=placement.name,
        reference=placement.reference,
        gpus=_describe_gpus(list(placement.picks)),
        nodes=node_names(placement.picks),
        affinity=as_affinity(placement.terms),
        certificates=tuple(map(certificate_of, placement.entries)),
        findings=tuple(dict.fromkeys(_findings_of(placement))),
    )


def _describe_gpus(groups: Sequence[NodeGroup]) -> tuple[str, ...]:
    """Names the groups' GPUs with their drivers, as in 'A100@535.104.05'. Arm nodes are marked."""
    names = []
    for group in groups:
        is_arm = group.platform and group.platform.name == "arm64"
        names.append(f"{group.gpu.label} (arm64)" if is_arm else group.gpu.label)
    return tuple(dict.fromkeys(names))


def _unplaced(
    nodes: tuple[str, ...], gpus: tuple[str, ...], findings: Sequence[Finding], build: str | None
) -> answers.Unplaced:
    """Returns the answer for nodes that get no image. The first finding is the reason."""
    reason = findings[0].message
    return answers.Unplaced(
        nodes=nodes, gpus=gpus, reason=reason, findings=tuple(findings), build=build
    )


def _findings_of(placement: Placement) -> list[Finding]:
    """Returns what the user should know before the image goes to these nodes."""
    findings: list[Finding] = []
    if "@" not in placement.reference:
        message = "It is only in this host's engine, so no node can pull it."
        findings.append(Finding("not-published", message, _PUBLISH))
    without_driver = []
    late_labels: set[str] = set()
    for group, picked in placement.picks.items():
        entry = winning_entry(picked)
        findings += caveats([entry], picked.need)
        late_labels.update(labels_unknown_to_karpenter(placement.terms, group))
        if not picked.need.driver_on(entry.arch) and entry.driver_floor:
            without_driver.append(group)
    waived = sorted({waiver for entry in placement.entries for waiver in entry.waived})
    if waived:
        message = f"Its certificate waives {some(waived)}."
        findings.append(Finding("waived", message, "Check that you need none of that."))
    if without_driver:
        entries = [winning_entry(placement.picks[group]) for group in without_driver]
        floor = max((str(entry.driver_floor) for entry in entries), key=numbers)
        names = some(node_names(without_driver))
        message = f"It needs driver {floor}, and the file does not give the driver of {names}."
        findings.append(Finding("driver-unknown", message, "Give that with --driver."))
    if late_labels:
        message = "Karpenter starts no new node for this affinity, unless its NodePool knows "
        message += f"the labels {', '.join(sorted(late_labels))}."
        remedy = "Add them, with these nodes' values, under spec.template.metadata.labels."
        findings.append(Finding("labels-unknown-to-karpenter", message, remedy))
    return findings


def _check_for_one_project(placements: Sequence[Placement], wish: Wish) -> list[Finding]:
    """Returns a finding if the images may not be builds of the same program."""
    origins = set()
    for placement in placements:
        entry = placement.entries[0]
        frameworks = () if wish.framework else entry.contents.frameworks[:1]
        origins.add(" with ".join([entry.matrix or entry.name, *frameworks]))
    if len(origins) < 2 or wish.matrix:
        return []
    message = f"The images are of different projects or frameworks: {some(sorted(origins))}."
    return [Finding("mixed-images", message, "Narrow the choice with --matrix or --framework.")]


def _report_problems(answer: answers.Pick, progress: Progress) -> None:
    """Tells the user about each finding, and about the nodes that get no image."""
    for finding in answer.findings:
        progress.notice(f"{finding.message} {finding.remedy}")
    for placement in answer.placements:
        for finding in placement.findings:
            progress.notice(f"{placement.name}: {finding.message} {finding.remedy}")
    for unplaced in answer.unplaced:
        gpus = f", with {some(unplaced.gpus)}" if unplaced.gpus else ""
        lines = [f"No certified image fits {some(unplaced.nodes)}{gpus}."]
        lines += [f"{finding.message} {finding.remedy}" for finding in unplaced.findings]
        if unplaced.build:
            lines.append(f"On a host with such a GPU, run: {unplaced.build}")
        progress.notice("\n  ".join(lines))
