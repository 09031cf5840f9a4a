"""Makes a Kyverno policy that admits a GPU pod only if its images have a signed certificate."""

from collections.abc import Sequence
from typing import Any

import yaml

from imagesmith.model.fleet import FleetGpu, archs_of, drivers_by_arch
from imagesmith.model.versions import major
from imagesmith.publish.evidence import certificate_type
from imagesmith.publish.keys import PublicKey

BLIND_SPOTS = (
    "Which node gets the pod. So an image needs a certificate for every arch that is named.",
    "A pod that gets a GPU without asking for an nvidia.com/ resource: through "
    "NVIDIA_VISIBLE_DEVICES, a resource claim, or as a privileged one.",
    "Pods that run already. A withdrawal stops only new ones.",
    "A withdrawal that never reached the registry, or a certificate that was pushed again after "
    "one. Withdrawing removes the certificate, and nothing signed says that it was removed.",
    "Bugs that became known after the signing, and what a certificate waives.",
    "Code that a pod mounts or downloads.",
)

# The number of NVIDIA's resources that a pod's containers ask for: GPUs, and MIG instances.
_GPUS_ASKED = (
    "{{ request.object.spec.[containers, initContainers][].resources.[limits, requests][]"
    " | [?@].keys(@)[] | [?starts_with(@, 'nvidia.com/')] | length(@) }}"
)


class _Dumper(yaml.SafeDumper):
    """Writes YAML that is easy to read: with no anchors, and with keys as blocks of text."""

    def ignore_aliases(self, data: Any) -> bool:
        """Makes PyYAML write a repeated value again, and not refer to it by an alias."""
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Represents a string in YAML, as a literal block if it has several lines."""
        style = "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def kyverno_policy(
    name: str,
    gpus: Sequence[FleetGpu],
    keys: Sequence[PublicKey],
    allowed: Sequence[str],
    namespaces: Sequence[str],
    only_reports: bool,
) -> dict[str, Any]:
    """Returns a ClusterPolicy that demands a signed certificate for every arch among `gpus`.

    `allowed` holds globs of images that need no certificate, such as sidecars. With
    `only_reports`, the policy reports a pod and does not refuse it.
    """
    drivers = drivers_by_arch(gpus)
    verification: dict[str, Any] = {"imageReferences": ["*"]}
    if allowed:
        verification["skipImageReferences"] = list(allowed)
    verification |= {
        "failureAction": "Audit" if only_reports else "Enforce",
        "required": True,
        "mutateDigest": not only_reports,  # so that the tag cannot move before the pull
        "verifyDigest": not only_reports,
        "useCache": False,  # so that a withdrawal counts at once
        "attestations": [_attestation(arch, drivers.get(arch), keys) for arch in archs_of(gpus)],
    }
    pods = {"kinds": ["Pod"]}
    if namespaces:
        pods["namespaces"] = list(namespaces)
    rule = {
        "name": "certified-images",
        "match": {"any": [{"resources": pods}]},
        "preconditions": {"all": [{"key": _GPUS_ASKED, "operator": "GreaterThan", "value": 0}]},
        "verifyImages": [verification],
    }
    return {
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {
            "name": name,
            "annotations": {"pod-policies.kyverno.io/autogen-controllers": "none"},
        },
        "spec": {
            "background": False,
            "webhookConfiguration": {"timeoutSeconds": 30},
            "rules": [rule],
        },
    }


def _attestation(arch: int, driver: str | None, keys: Sequence[PublicKey]) -> dict[str, Any]:
    """Returns the part of the policy that demands a certificate for one arch and its driver."""
    # A certificate is signed with a key, and is in no transparency log.
    unlogged = {"rekor": {"ignoreTlog": True}, "ctlog": {"ignoreSCT": True}}
    signers = [{"keys": {"publicKeys": key.pem, **unlogged}} for key in keys]
    conditions: list[dict[str, Any]] = [
        {"key": "{{ verdict }}", "operator": "Equals", "value": "certified"}
    ]
    if driver:
        floor = "{{ to_number(split(driver_floor || gpu.driver, '.')[0]) }}"
        message = f"it needs a newer driver than {major(driver)} on sm_{arch}"
        conditions.append(
            {
                "key": floor,
                "operator": "LessThanOrEquals",
                "value": major(driver),
                "message": message,
            }
        )
    return {
        "type": certificate_type(arch),
        "attestors": [{"count": 1, "entries": signers}],
        "conditions": [{"all": conditions}],
    }


def as_yaml(policy: dict[str, Any]) -> str:
    """Returns the policy as YAML, below a comment that lists what the policy cannot see."""
    comment = "# Made by imagesmith. This policy cannot see:\n"
    for blind_spot in BLIND_SPOTS:
        comment += f"# - {blind_spot}\n"
    return comment + yaml.dump(policy, Dumper=_Dumper, sort_keys=False, width=200)
