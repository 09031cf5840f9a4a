"""Writes a node affinity that selects some of a fleet's nodes, and none of the others. Pure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from imagesmith.model import node_labels
from imagesmith.model.fleet import NodeGroup
from imagesmith.model.node_labels import Requirement, meets_all

# A node must meet all the requirements of a term. An affinity selects the nodes of any term.
Term = tuple[Requirement, ...]
Labels = Mapping[str, str]

_DRIVER_BRANCH_KEYS = (
    node_labels.DRIVER_PARTS[0],
    node_labels.OLD_DRIVER_PARTS[0],
    node_labels.FULL_DRIVER,
)
# If nodes of one arch, driver branch and processor get different images, these labels say why.
_FINER_KEYS = (*node_labels.DRIVER_PARTS, *node_labels.OLD_DRIVER_PARTS, node_labels.PRODUCT)


def terms_for(
    chosen: Sequence[NodeGroup], others: Sequence[Labels], by_model: Collection[NodeGroup]
) -> list[Term]:
    """Returns terms that select all the chosen nodes, and none of the others.

    The image fits the groups in `by_model` only because of their GPU's model, so their terms
    name the model too.
    """
    terms = []
    rivals_by_term: dict[Term, list[Labels]] = {}

    def rivals_of(term: Term) -> list[Labels]:
        """Returns the labels of the other nodes that the term selects too."""
        if term not in rivals_by_term:
            rivals_by_term[term] = [other for other in others if meets_all(other, term)]
        return rivals_by_term[term]

    for group in chosen:
        term = _term_for_karpenter(group)
        if not term or rivals_of(term):
            term = _term_by_hardware(group, group in by_model)
        for rival in rivals_of(term):
            if meets_all(rival, term):
                term += _tell_apart(group, rival)
        terms.append(term)
    return _merge(terms)


def as_affinity(terms: Iterable[Term]) -> dict[str, Any]:
    """Returns the terms as the value of `affinity` in a pod's spec."""
    selector_terms = [{"matchExpressions": as_expressions(term)} for term in terms]
    return {"nodeAffinity": {node_labels.REQUIRED: {"nodeSelectorTerms": selector_terms}}}


def as_expressions(term: Term) -> list[dict[str, Any]]:
    """Returns a term as the value of `matchExpressions`."""
    return [required.as_expression() for required in term]


def labels_unknown_to_karpenter(terms: Sequence[Term], group: NodeGroup) -> list[str]:
    """Returns the labels that stop Karpenter from starting more nodes like these, if it made them.

    It starts no node for a label that is set only after the start, as NVIDIA's labels are.
    """
    if node_labels.KARPENTER_POOL not in group.labels:
        return []
    late_keys_by_term = []
    for term in terms:
        if meets_all(group.labels, term):
            keys = [required.key for required in term if required.operator == "In"]
            late_keys_by_term.append([key for key in keys if key.startswith("nvidia.com/")])
    return min(late_keys_by_term, key=len, default=[])


def _term_by_hardware(group: NodeGroup, needs_model: bool) -> Term:
    """Returns a term for the group's arch, driver branch and processor, by the labels it has."""
    model_key = group.model_key or node_labels.PRODUCT
    keys = [model_key]
    if all(key in group.labels for key in node_labels.CAPABILITY):
        keys = list(node_labels.CAPABILITY)
        if needs_model:
            keys.append(model_key)
    branch_keys = [key for key in _DRIVER_BRANCH_KEYS if key in group.labels]
    keys += [*branch_keys[:1], node_labels.CPU]
    return tuple(_same_as(group, key) for key in keys if key in group.labels)


def _term_for_karpenter(group: NodeGroup) -> Term:
    """Returns a term with only labels that Karpenter knows, or () if that cannot be had.

    The pool stands for the driver, since the pool chooses the machine's image.
    """
    gpu_keys = [key for key in group.labels if key.endswith("-gpu-name")]
    keys = [*gpu_keys[:1], node_labels.KARPENTER_POOL, node_labels.CPU]
    if gpu_keys and all(key in group.labels for key in keys):
        return tuple(_same_as(group, key) for key in keys)
    return ()


def _tell_apart(group: NodeGroup, rival: Labels) -> Term:
    """Returns one requirement that the group's nodes meet, and a node with `rival` does not."""
    for key in chain(_FINER_KEYS, group.labels, rival):
        if group.labels.get(key) != rival.get(key):
            return (_same_as(group, key),)
    return ()


def _same_as(group: NodeGroup, key: str) -> Requirement:
    """Returns the requirement that a node has the group's value of a label, or also lacks it."""
    if key in group.labels:
        return Requirement(key, "In", (group.labels[key],))
    return Requirement(key, "DoesNotExist")


def _merge(terms: Sequence[Term]) -> list[Term]:
    """Joins terms that differ only in the values of one label. They select the same nodes."""
    merged = sorted(set(terms))
    for position in reversed(range(max(map(len, merged), default=0))):
        merged = _merge_at(merged, position)
    return merged


def _merge_at(terms: Sequence[Term], position: int) -> list[Term]:
    """Joins terms that differ only in the values of their requirement at this position."""
    values_by_rest: dict[Term, set[str]] = {}
    for term in terms:
        values = term[position].values if position < len(term) else ()
        values_by_rest.setdefault(_with_values(term, position, ()), set()).update(values)
    return [_with_values(rest, position, values) for rest, values in values_by_rest.items()]


def _with_values(term: Term, position: int, values: Iterable[str]) -> Term:
    """Returns the term with other values in its requirement at this position, if it has one."""
    if position >= len(term):
        return term
    changed = term[position]._replace(values=tuple(sorted(values)))
    return (*term[:position], changed, *term[position + 1 :])
