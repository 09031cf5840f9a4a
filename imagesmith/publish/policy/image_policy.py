"""Writes the demands as an ImageValidatingPolicy, in CEL. It is for Kyverno 1.19 and later."""

import json
import re
from collections.abc import Sequence
from typing import Any

from imagesmith.model import node_labels
from imagesmith.model.versions import major
from imagesmith.publish.evidence import certificate_type
from imagesmith.publish.policy.demands import NO_LABEL, Demands, NodeKind

_ASKS_FOR_A_GPU = """\
(object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
  container.?resources.?limits.orValue({}).exists(name, name.startsWith('nvidia.com/')) ||
  container.?resources.?requests.orValue({}).exists(name, name.startsWith('nvidia.com/')))
"""
# A running pod whose image was withdrawn must still be able to change, as when it is deleted.
_HAS_NEW_IMAGES = """\
request.operation == 'CREATE' ||
['containers', 'initContainers', 'ephemeralContainers'].exists(list,
  object.spec[?list].orValue([]).map(container, container.image) !=
  oldObject.spec[?list].orValue([]).map(container, container.image))
"""

# The pod's nodeSelector and nodeName, as one list of requirements.
_SELECTOR = f"""\
object.spec.?nodeSelector.orValue({{}}).map(key,
  dyn({{'key': dyn(key), 'operator': dyn('In'), 'values': dyn([object.spec.nodeSelector[key]])}})) +
[object.spec.?nodeName.orValue('')].filter(name, name != '').map(name,
  dyn({{'key': dyn('{node_labels.NODE_NAME}'), 'operator': dyn('In'), 'values': dyn([name])}}))
"""
# Each term of its affinity, as a list of requirements. An empty term selects no node.
_OWN_TERMS = f"object.spec.?{'.?'.join(node_labels.KEYS_OF_THE_TERMS)}"
_TERMS = f"""\
!{_OWN_TERMS}.hasValue() ? [[]] :
{_OWN_TERMS}.value()
  .map(term, term.?matchExpressions.orValue([]) + term.?matchFields.orValue([]))
  .filter(term, size(term) > 0)
"""
# For each kind of node, whether the pod may land on it. A requirement that names a node which the
# policy does not know may hold on any kind.
_ALLOWED = f"""\
variables.kinds.map(labels,
  variables.terms.exists(term,
    (variables.selector + term).all(asked,
      !(asked.key in labels) ||
      (asked.key in {json.dumps(node_labels.NAME_KEYS)} &&
        asked.?values.orValue([]).exists(name, !(name in variables.nodeNames))) ||
      labels[asked.key].exists(value,
        (asked.operator == 'In' && value in asked.values) ||
        (asked.operator == 'NotIn' && !(value in asked.values)) ||
        (asked.operator == 'Exists' && value != '{NO_LABEL}') ||
        (asked.operator == 'DoesNotExist' && value == '{NO_LABEL}') ||
        (asked.operator in ['Gt', 'Lt'] &&
          [value, string(asked.values[0])].all(text, text.matches('^[0-9]{{1,18}}$')) &&
          int(value) != int(asked.values[0]) &&
          (int(value) > int(asked.values[0])) == (asked.operator == 'Gt'))))))
"""
_DEMANDED = "variables.allowed.map(is_allowed, is_allowed || !(true in variables.allowed))"


def image_policy(demands: Demands) -> dict[str, Any]:
    """Returns a policy with one validation for each kind of node."""
    needs_a_certificate = _is_not_allowed(demands.allowed_images)
    pins_digests = not demands.only_reports  # so that the tag cannot move before the pull
    attestations = []
    for arch in demands.archs:
        attestations.append({"name": f"sm{arch}", "intoto": {"type": certificate_type(arch)}})
    action, on_error = ("Audit", "Ignore") if demands.only_reports else ("Deny", "Fail")
    validations = [_validation(index, kind) for index, kind in enumerate(demands.kinds)]
    spec: dict[str, Any] = {
        "validationActions": [action],
        "failurePolicy": on_error,
        "webhookConfiguration": {"timeoutSeconds": 30},
        "evaluation": {"background": {"enabled": False}},
        "autogen": {"podControllers": {"controllers": []}},
        "matchConstraints": _pods_in(demands.namespaces),
        "matchConditions": _named({"gpu": _ASKS_FOR_A_GPU, "new-images": _HAS_NEW_IMAGES}),
        "matchImageReferences": [{"expression": needs_a_certificate}],
        "validationConfigurations": {
            "required": True,
            "mutateDigest": pins_digests,
            "verifyDigest": pins_digests,
        },
        "attestors": _attestors(demands),
        "attestations": attestations,
        "variables": _named(_variables(demands, needs_a_certificate)),
        "validations": validations,
    }
    return {
        "apiVersion": "policies.kyverno.io/v1",
        "kind": "ImageValidatingPolicy",
        "metadata": {"name": demands.name},
        "spec": spec,
    }


def _pods_in(namespaces: Sequence[str]) -> dict[str, Any]:
    """Returns the constraint that matches the pods in these namespaces, or else in all."""
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["pods", "pods/ephemeralcontainers"],
    }
    constraints: dict[str, Any] = {"resourceRules": [rule]}
    if namespaces:
        by_name = node_labels.Requirement("kubernetes.io/metadata.name", "In", tuple(namespaces))
        constraints["namespaceSelector"] = {"matchExpressions": [by_name.as_expression()]}
    return constraints


def _named(expressions: dict[str, str]) -> list[dict[str, str]]:
    """Returns expressions as the list of names and expressions that Kyverno takes."""
    return [{"name": name, "expression": text} for name, text in expressions.items()]


def _is_not_allowed(globs: Sequence[str]) -> str:
    """Returns an expression that is true if the image `ref` matches none of the globs."""
    if not globs:
        return "true"
    patterns = []
    for glob in globs:
        pattern = re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")
        patterns.append(re.sub(r"^docker\\\.io/", r"(docker\\.io/)?", pattern))  # pods may omit it
    return f"!ref.matches(r'^({'|'.join(patterns)})$')"


def _attestors(demands: Demands) -> list[dict[str, Any]]:
    """Returns an attestor for each key. A certificate is in no transparency log."""
    unlogged = {"insecureIgnoreTlog": True, "insecureIgnoreSCT": True}
    attestors = []
    for number, key in enumerate(demands.keys, 1):
        cosign = {"key": {"data": key.pem}, "ctlog": unlogged}
        attestors.append({"name": f"key{number}", "cosign": cosign})
    return attestors


def _variables(demands: Demands, needs_a_certificate: str) -> dict[str, str]:
    """Returns the policy's variables. Kyverno works each out only if a validation needs it.

    `smNN` has each image's certificate for that arch, or null where none verifies.
    """
    labels = ",\n ".join(json.dumps(kind.labels) for kind in demands.kinds)
    all_images = "images.containers + images.initContainers + images.ephemeralContainers"
    variables = {
        "kinds": f"[{labels}]",
        "nodeNames": json.dumps(demands.node_names),
        "selector": _SELECTOR,
        "terms": _TERMS,
        "allowed": _ALLOWED,
        "demanded": _DEMANDED,
        "checked": f"({all_images}).filter(ref, {needs_a_certificate})",
    }
    keys = ", ".join(f"attestors.{attestor['name']}" for attestor in _attestors(demands))
    for arch in demands.archs:
        variables[f"sm{arch}"] = (
            "variables.checked.map(ref,\n"
            f"  verifyAttestationSignatures(ref, attestations.sm{arch}, [{keys}]) > 0\n"
            f"  ? extractPayload(ref, attestations.sm{arch}).predicate : null)\n"
        )
    return variables


def _validation(index: int, kind: NodeKind) -> dict[str, str]:
    """Returns the test that each image's certificate holds on a kind of node, if it is demanded."""
    tests = ["certificate != null", "certificate.verdict == 'certified'"]
    if kind.platform:
        tests.append(f"certificate.image.platform == '{kind.platform}'")
    if kind.gpu.driver:
        tests.append(_runs_on_the_driver(kind, major(kind.gpu.driver)))
    each_holds = f"variables.sm{kind.gpu.arch}.all(certificate,\n  " + " &&\n  ".join(tests) + ")"
    return {
        "expression": f"!variables.demanded[{index}] || {each_holds}\n",
        "message": kind.refusal,
    }


def _runs_on_the_driver(kind: NodeKind, branch: int) -> str:
    """Returns an expression that is true if the certificate holds on the kind's driver."""
    own_driver = "dyn(certificate.?own_driver.orValue(null))"
    floors = f"[certificate.driver_floor, {own_driver}, certificate.gpu.driver]"
    floor = _as_number(f"{floors}.filter(floor, floor != null)[0]", missing_part=0)
    runs = f"floor <= {kind.driver_number}"
    if kind.runs_newer_libcuda:
        libcuda = _as_number("certificate.compat_driver.version", missing_part=999)
        runs += (
            " ||\n    (certificate.?compat_driver.orValue(null) != null &&"
            f"\n    certificate.compat_driver.branches.exists(branch, int(branch) == {branch}) &&"
            f"\n    [{libcuda}].all(libcuda, floor <= libcuda && libcuda / 1000000 > {branch}))"
        )
    return f"[{floor}].all(floor,\n    {runs})"


def _as_number(version: str, missing_part: int) -> str:
    """Returns an expression that turns a driver's version into a number, as `NodeKind` does."""
    parts = f"(string({version}) + '.{missing_part}.{missing_part}').split('.')"
    number = "int(parts[0]) * 1000000 + int(parts[1]) * 1000 + int(parts[2])"
    return f"[{parts}].map(parts, {number})[0]"
