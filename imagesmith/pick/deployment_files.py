"""Writes placements as Helm values, or as Kustomize overlays for a user's manifest. Pure."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from imagesmith._util.yaml_text import as_yaml
from imagesmith.config.manifest import Keys, Manifest, value_at
from imagesmith.model import node_labels
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import NodeGroup, node_names
from imagesmith.model.node_labels import Requirement, meets_all
from imagesmith.pick.affinity import as_affinity, as_expressions
from imagesmith.pick.placement import Placement

MADE_BY = "Made by `imagesmith pick --fleet`."
PLACEMENT_LABEL = "imagesmith/placement"
_KUSTOMIZATION = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
_LONGEST_NAMES = {"Job": 63, "CronJob": 52, "StatefulSet": 52}  # they become parts of labels
# An object that was read from a cluster has these, and a new object must not.
_SET_BY_THE_CLUSTER = ("uid", "resourceVersion")


def helm_values(placements: Sequence[Placement]) -> str:
    """Returns a values file with the list `placements`, for a chart to loop over."""
    values = []
    for placement in placements:
        affinity = as_affinity(placement.terms)
        values.append({"name": placement.name, "image": placement.reference, "affinity": affinity})
    return as_yaml({"placements": values}, MADE_BY)


def allowed_node_count(manifest: Manifest, placement: Placement) -> int:
    """Counts the placement's nodes that the manifest's own selector and affinity may allow."""
    names: set[str] = set()
    for group, requirements in product(placement.picks, manifest.allowed_nodes):
        names.update(_allowed_names(group, requirements))
    return len(names)


def kustomize_files(manifest: Manifest, placements: Sequence[Placement]) -> dict[str, str]:
    """Returns the files of a folder for `kubectl apply -k`, by their paths in it.

    Each placement gets an overlay with a copy of the object. The top file lists all overlays. For
    a Job it lists only the overlay with the most nodes, so that the work is done once.
    """
    in_use = list(placements)
    comment = MADE_BY
    if manifest.runs_to_an_end:
        in_use = [max(placements, key=lambda placement: allowed_node_count(manifest, placement))]
        names = ", ".join(placement.name for placement in placements)
        comment += f"\nEach overlay runs the whole {manifest.kind}, so list just one of: {names}."
    resources = [placement.name for placement in in_use]
    files = {
        "kustomization.yaml": as_yaml({**_KUSTOMIZATION, "resources": resources}, comment),
        "base/kustomization.yaml": as_yaml(
            {**_KUSTOMIZATION, "resources": ["manifest.yaml"]}, MADE_BY
        ),
        "base/manifest.yaml": f"# {MADE_BY}\n{manifest.text}",
    }
    for placement in placements:
        files[f"{placement.name}/kustomization.yaml"] = _overlay(manifest, placement)
    return files


def _allowed_names(group: NodeGroup, requirements: Sequence[Requirement]) -> list[str]:
    """Returns the group's nodes that may meet the requirements. A label that was not read may."""
    if group.has_assumed_labels:
        on_labels = [required for required in requirements if required.key in group.labels]
        return list(group.names) if meets_all(group.labels, on_labels) else []
    on_labels = [required for required in requirements if node_labels.tells_hardware(required.key)]
    if not meets_all(group.labels, on_labels):
        return []
    on_names = [required for required in requirements if required.key in node_labels.NAME_KEYS]
    allowed = []
    for name, hostname in zip(group.names, group.hostnames, strict=True):
        if meets_all({node_labels.NODE_NAME: name, node_labels.HOSTNAME: hostname}, on_names):
            allowed.append(name)
    return allowed


def _overlay(manifest: Manifest, placement: Placement) -> str:
    """Returns a kustomization.yaml that gives the object the placement's image and nodes."""
    suffix = f"-{placement.name}"
    longest = _LONGEST_NAMES.get(manifest.kind)
    if longest and len(manifest.name + suffix) > longest:
        raise InputError(
            f"{manifest.name}{suffix} is too long a name for a {manifest.kind}.",
            f"Shorten {manifest.name} to {longest - len(suffix)} characters.",
        )
    patch = {"target": {"kind": manifest.kind}, "patch": as_yaml(_edits(manifest, placement), "")}
    overlay = {**_KUSTOMIZATION, "resources": ["../base"], "nameSuffix": suffix, "patches": [patch]}
    gpus = sorted({group.gpu.label for group in placement.picks})
    count = len(node_names(placement.picks))
    return as_yaml(overlay, f"{MADE_BY}\nFor {count} of the nodes: {', '.join(gpus)}.")


def _edits(manifest: Manifest, placement: Placement) -> list[dict[str, Any]]:
    """Returns a JSON patch that changes only the images, the required nodes and one label.

    The label keeps the copies of a Deployment from taking each other's pods.
    """
    template = manifest.template_keys
    values: dict[Keys, Any] = dict.fromkeys(manifest.image_keys, placement.reference)
    values[*template, "spec", *node_labels.KEYS_OF_THE_TERMS] = _both_terms(manifest, placement)
    values["metadata", "labels", PLACEMENT_LABEL] = placement.name
    values[*template, "metadata", "labels", PLACEMENT_LABEL] = placement.name
    if not manifest.runs_to_an_end:
        values["spec", "selector", "matchLabels", PLACEMENT_LABEL] = placement.name
    edits = [_add(manifest.fields, keys, value) for keys, value in values.items()]
    for key in _SET_BY_THE_CLUSTER:
        if key in manifest.fields["metadata"]:
            edits.append({"op": "remove", "path": f"/metadata/{key}"})
    return edits


def _both_terms(manifest: Manifest, placement: Placement) -> list[dict[str, Any]]:
    """Returns terms for the nodes that both the user's affinity and the placement select.

    A node needs to meet only one term, so each of the user's terms is joined with each of ours.
    """
    own_terms = [term for term in manifest.own_terms if any(term.values())]
    joined = []
    for own_term, term in product(own_terms or [{}], placement.terms):
        own_expressions = own_term.get("matchExpressions") or []
        expressions = own_expressions + as_expressions(term)
        joined.append({**own_term, "matchExpressions": expressions})
    return joined


def _add(fields: Any, keys: Keys, value: Any) -> dict[str, Any]:
    """Returns the edit that sets a value. It also makes the mappings that are missing above it."""
    while value_at(fields, keys[:-1]) is None:
        keys, value = keys[:-1], {keys[-1]: value}
    path = "".join("/" + str(key).replace("/", "~1") for key in keys)
    return {"op": "add", "path": path, "value": value}
