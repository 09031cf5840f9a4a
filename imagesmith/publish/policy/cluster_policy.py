"""Writes the demands as a ClusterPolicy, in JMESPath. Kyverno takes that kind up to 1.19."""

import json
from collections.abc import Mapping
from typing import Any

from imagesmith.model import node_labels
from imagesmith.model.versions import major
from imagesmith.publish.evidence import certificate_type
from imagesmith.publish.policy.demands import NO_LABEL, Demands, NodeKind

_POD = "request.object.spec"
# The number of NVIDIA's resources that a pod's containers ask for: GPUs, and MIG instances.
_GPUS_ASKED = (
    f"{_POD}.[containers, initContainers][].resources.[limits, requests][]"
    " | [?@].keys(@)[] | [?starts_with(@, 'nvidia.com/')] | length(@)"
)

# The pod's nodeSelector and nodeName, as one list of requirements.
_SELECTOR = (
    f"[items({_POD}.nodeSelector || `{{}}`, 'key', 'value'),"
    f" [{{key: '{node_labels.NODE_NAME}', value: {_POD}.nodeName}}]][]"
    " | [?value != `null`].{key: key, operator: 'In', values: [value]}"
)
# Each term of its affinity, as a list of requirements. An empty term selects no node.
_OWN_TERMS = f"{_POD}.{'.'.join(node_labels.KEYS_OF_THE_TERMS)}"
_AS_LISTS = f"map(&[matchExpressions || `[]`, matchFields || `[]`][], {_OWN_TERMS})"
_TERMS = f"not_null({_OWN_TERMS} && ({_AS_LISTS} | [?length(@) > `0`]), `[[]]`)"

# JMESPath has no test for two lists that overlap. So this counts their distinct values.
_ASKED = "length(object_from_lists(values, `[]`))"
_ASKED_OR_KNOWN = "length(object_from_lists([values, known][], `[]`))"
# True if a requirement may hold on a node whose label has one of the values in `known`.
_MAY_HOLD = " || ".join(
    [
        "known == `null`",
        f"(operator == 'In' && {_ASKED_OR_KNOWN} < sum([{_ASKED}, length(known)]))",
        f"(operator == 'NotIn' && {_ASKED_OR_KNOWN} > {_ASKED})",
        f"(operator == 'Exists' && known != ['{NO_LABEL}'])",
        f"(operator == 'DoesNotExist' && contains(known, '{NO_LABEL}'))",
        "(operator == 'Gt' && max(known[].to_number(@)) > to_number(values[0]))",
        "(operator == 'Lt' && min(known[].to_number(@)) < to_number(values[0]))",
    ]
)


def cluster_policy(demands: Demands) -> dict[str, Any]:
    """Returns a policy with a rule for each arch, and one for pods that select no known node."""
    kinds = {f"kind{number}": kind for number, kind in enumerate(demands.kinds, 1)}
    rules = []
    for arch in demands.archs:
        of_arch = {name: kind for name, kind in kinds.items() if kind.gpu.arch == arch}
        conditions = [_condition(kind, f"!{name} || ") for name, kind in of_arch.items()]
        attestation = _attestation(demands, arch, conditions)
        rules.append(_rule(demands, f"sm{arch}", of_arch, " || ".join(of_arch), [attestation]))

    attestations = []
    for arch in demands.archs:
        conditions = [_condition(kind) for kind in demands.kinds if kind.gpu.arch == arch]
        attestations.append(_attestation(demands, arch, conditions))
    allows_none = f"!({' || '.join(kinds)})"
    rules.append(_rule(demands, "unknown-nodes", kinds, allows_none, attestations))
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {
            "name": demands.name,
            "annotations": {"pod-policies.kyverno.io/autogen-controllers": "none"},
        },
        "spec": {
            "background": False,
            "webhookConfiguration": {"timeoutSeconds": 30},
            "rules": rules,
        },
    }


def _rule(
    demands: Demands,
    name: str,
    kinds: Mapping[str, NodeKind],
    applies: str,
    attestations: list[dict[str, Any]],
) -> dict[str, Any]:
    """Returns a rule that demands the attestations of a GPU pod, if the expression `applies` holds.

    Each key of `kinds` becomes a variable, which is true if the pod may land on that kind of node.
    """
    expressions = {"selectors": _selectors(demands)}
    for variable, kind in kinds.items():
        expressions[variable] = _may_land_on(kind)
    expressions["applies"] = applies
    context = [{"name": key, "variable": {"jmesPath": text}} for key, text in expressions.items()]
    pods = {"kinds": ["Pod"]}
    if demands.namespaces:
        pods["namespaces"] = list(demands.namespaces)
    verification: dict[str, Any] = {"imageReferences": ["*"]}
    if demands.allowed_images:
        verification["skipImageReferences"] = list(demands.allowed_images)
    verification |= {
        "failureAction": "Audit" if demands.only_reports else "Enforce",
        "required": True,
        "mutateDigest": not demands.only_reports,  # so that the tag cannot move before the pull
        "verifyDigest": not demands.only_reports,
        "useCache": False,  # so that a withdrawal counts at once
        "attestations": attestations,
    }
    return {
        "name": f"certified-for-{name}",
        "match": {"any": [{"resources": pods}]},
        "context": context,
        "preconditions": {"all": [_is_true(f"({_GPUS_ASKED}) > `0`"), _is_true("applies")]},
        "verifyImages": [verification],
    }


def _selectors(demands: Demands) -> str:
    """Returns an expression for two lists of terms. A node must meet one term of each list.

    A requirement that names a node which the policy does not know is left out, as that node may
    be of any kind.
    """
    names = demands.node_names
    is_about_names = f"contains({_literal(node_labels.NAME_KEYS)}, key)"
    all_names = f"object_from_lists([values || `[]`, {_literal(names)}][], `[]`)"
    names_a_new_node = f"{is_about_names} && length({all_names}) > `{len(names)}`"
    return f"map(&map(&[?!({names_a_new_node})], @), [[{_SELECTOR}], {_TERMS}])"


def _may_land_on(kind: NodeKind) -> str:
    """Returns an expression that is true if the pod's `selectors` may allow this kind of node."""
    known = f"lookup({_literal(kind.labels)}, key)"
    may_hold = f"{{operator: operator, values: values || `[]`, known: {known}}} | {_MAY_HOLD}"
    term_may_hold = f"length([?!({may_hold})]) == `0`"
    return f"length(selectors[?length([?{term_may_hold}]) == `0`]) == `0`"


def _attestation(demands: Demands, arch: int, conditions: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the part of a rule that demands a signed certificate for one arch."""
    # A certificate is signed with a key, and is in no transparency log.
    unlogged = {"rekor": {"ignoreTlog": True}, "ctlog": {"ignoreSCT": True}}
    signers = [{"keys": {"publicKeys": key.pem, **unlogged}} for key in demands.keys]
    return {
        "type": certificate_type(arch),
        "attestors": [{"count": 1, "entries": signers}],
        "conditions": [{"all": conditions}],
    }


def _condition(kind: NodeKind, unless: str = "") -> dict[str, Any]:
    """Returns the condition that a certificate holds on a kind of node. `unless` goes in front."""
    tests = ["verdict == 'certified'"]
    if kind.platform:
        tests.append(f"image.platform == '{kind.platform}'")
    if kind.gpu.driver:
        floor = _as_number("driver_floor || own_driver || gpu.driver", missing_part=0)
        runs = f"{floor} <= `{kind.driver_number}`"
        if kind.runs_newer_libcuda:
            branch = major(kind.gpu.driver)
            is_made_for_it = f"contains(compat_driver.branches || `[]`, `{branch}`)"
            libcuda = _as_number("compat_driver.version", missing_part=999)
            is_newer = f"to_number(split(compat_driver.version, '.')[0]) > `{branch}`"
            runs += f" || ({is_made_for_it} && {is_newer} && {floor} <= {libcuda})"
        tests.append(f"({runs})")
    return {**_is_true(f"{unless}({' && '.join(tests)})"), "message": kind.refusal}


def _as_number(version: str, missing_part: int) -> str:
    """Returns an expression that turns a driver's version into a number, as `NodeKind` does."""
    missing = f"`{missing_part}`"
    parts = f"multiply([0], `1000000`), multiply([1] || {missing}, `1000`), [2] || {missing}"
    return f"(split({version}, '.')[].to_number(@) | sum([{parts}]))"


def _is_true(expression: str) -> dict[str, Any]:
    """Returns Kyverno's condition that an expression is true."""
    return {"key": "{{ " + expression + " }}", "operator": "Equals", "value": True}


def _literal(value: object) -> str:
    """Returns a value as a literal of JMESPath."""
    return f"`{json.dumps(value)}`"
