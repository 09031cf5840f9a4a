"""Divides a fleet's nodes among the images that were picked for them. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from imagesmith.model.finding import Finding
from imagesmith.model.fleet import NodeGroup, UnreadNodes, archs_of, oldest_driver
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import major
from imagesmith.pick.affinity import Term, terms_for
from imagesmith.pick.rules import is_by_forward_compatibility
from imagesmith.pick.selection import Picked
from imagesmith.store.entry import Entry

# An image that is ruled out in one of these ways says little about why nodes got no image.
_FAR_FROM_FITTING = ("not-asked-for", "wrong-arch")
_MOST_ARCHS_IN_A_NAME = 3


@dataclass(frozen=True)
class Placement:
    """One image, and the nodes that get it."""

    name: str  # short, and valid as part of a name in Kubernetes
    reference: str
    picks: Mapping[NodeGroup, Picked]
    terms: Sequence[Term]

    @property
    def entries(self) -> list[Entry]:
        """Returns the image's certificate for each arch among the nodes."""
        by_arch = {group.gpu.arch: winning_entry(picked) for group, picked in self.picks.items()}
        return [by_arch[arch] for arch in sorted(by_arch)]


def winning_entry(picked: Picked) -> Entry:
    """Returns the certificate by which an image was picked for a node."""
    assert picked.winner
    return picked.winner.entry(picked.need)


def place(picks: Mapping[NodeGroup, Picked], unread: Sequence[UnreadNodes]) -> list[Placement]:
    """Returns a placement for each image that was picked, in the order of their archs."""
    picks_by_reference: dict[str, dict[NodeGroup, Picked]] = {}
    for group in sorted(picks, key=lambda group: (group.gpu.arch, group.gpu.driver or "")):
        reference = picks[group].reference
        if reference:
            picks_by_reference.setdefault(reference, {})[group] = picks[group]
    placements = []
    for reference, own_picks in picks_by_reference.items():
        others = [group.labels for group in picks if group not in own_picks]
        for nodes in unread:
            others += nodes.label_sets
        by_model = {group for group, picked in own_picks.items() if _needs_its_model(picked)}
        terms = terms_for(list(own_picks), others, by_model)
        placements.append(Placement(_name_by_archs(own_picks), reference, own_picks, terms))
    return _with_distinct_names(placements)


def why_unplaced(picked: Picked) -> Finding:
    """Returns why no image fits a node: what stops the image that comes nearest, if one is near."""
    need = picked.need
    near = []
    for candidate, reasons in picked.losers:
        if not any(reason.code in _FAR_FROM_FITTING for reason in reasons):
            near.append((candidate, reasons))
    if not near:
        message = f"No image that is asked for has a certificate for sm_{need.archs[0]}."
        return Finding("wrong-arch", message, "Build and certify one on such a GPU.")
    on_platform = [loser for loser in near if loser[0].entry(need).platform == need.platform]
    candidate, reasons = min(on_platform or near, key=lambda loser: len(loser[1]))
    messages = " ".join(reason.message for reason in reasons)
    message = f"{candidate.entry(need).name} comes nearest. {messages}"
    return Finding(reasons[0].code, message, reasons[0].remedy)


def _needs_its_model(picked: Picked) -> bool:
    """Returns True if the image would not fit another model of GPU with that arch and driver."""
    entry = winning_entry(picked)
    if not is_by_forward_compatibility(entry, picked.need):
        return False
    return not is_by_forward_compatibility(entry, replace(picked.need, models=()))


def _name_by_archs(picks: Mapping[NodeGroup, Picked]) -> str:
    """Returns a name such as 'sm80-90' or 'sm90-arm64', which a newer image does not change."""
    archs = [str(arch) for arch in archs_of(group.gpu for group in picks)]
    if len(archs) > _MOST_ARCHS_IN_A_NAME:
        archs = [archs[0], "to", archs[-1]]
    name = "sm" + "-".join(archs)
    platform = next(iter(picks.values())).need.platform
    if platform != str(AMD64):
        name += "-" + platform.removeprefix("linux/")
    return name


def _with_distinct_names(placements: Sequence[Placement]) -> list[Placement]:
    """Adds the oldest driver branch to names that are the same, and then a number if need be."""
    uses = Counter(placement.name for placement in placements)
    given: Counter[str] = Counter()
    renamed = []
    for placement in placements:
        name = placement.name
        driver = oldest_driver(group.gpu.driver for group in placement.picks)
        if uses[name] > 1 and driver:
            name += f"-r{major(driver)}"
        given[name] += 1
        if given[name] > 1:
            name += f"-n{given[name]}"
        renamed.append(replace(placement, name=name))
    return renamed
