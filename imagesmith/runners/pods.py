"""The objects that Kubernetes is sent, and what a pod's status means. Pure."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from imagesmith.config.targets import Kubernetes
from imagesmith.oci.uploads import FILES_FOLDER
from imagesmith.runners.backend import State
from imagesmith.runners.suite_files import HOME, SCRATCH, WATCHER
from imagesmith.runners.ticket import Ticket

LABEL = "imagesmith/job"
CONTAINER = "suite"
_CANNOT_START = ("InvalidImageName", "ErrImageNeverPull", "CreateContainer")
_TRIED_AGAIN = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError")  # by the kubelet
# A full quota, or a webhook that is down, may pass. These refusals do not.
_FOR_GOOD = r"violates PodSecurity|denied (the )?request|must specify|usage per|security context"


def node_labels(target: Kubernetes, ticket: Ticket) -> dict[str, str]:
    major, minor = map(str, divmod(ticket.arch, 10))
    usual = {"nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor}
    cpu = {"kubernetes.io/arch": ticket.platform.partition("/")[2]}
    return cpu | target.archs.get(ticket.arch, usual)


def gpu_resource(target: Kubernetes, ticket: Ticket) -> str:
    return target.gpu_resources.get(ticket.arch, "nvidia.com/gpu")


def _security(target: Kubernetes, image_user: str) -> dict[str, Any]:
    """Meets the `restricted` standard if the user is a number, as only then can a kubelet tell."""
    security: dict[str, Any] = {"seccompProfile": {"type": "RuntimeDefault"}}
    if target.run_as_user:
        security["runAsUser"] = target.run_as_user
    if target.run_as_user or re.fullmatch(r"0*[1-9]\d*(:.*)?", image_user):
        security["runAsNonRoot"] = True
    return security


def job(
    target: Kubernetes, ticket: Ticket, suite: Mapping[str, bytes], image_user: str
) -> dict[str, Any]:
    limits = {**target.resources, gpu_resource(target, ticket): "1"}
    volumes = {HOME: "suite", SCRATCH: "scratch", "/dev/shm": "shm"}
    requests = {} if "cpu" in target.resources else {"cpu": "2"}  # a starved check seems to hang
    container: dict[str, Any] = {
        "name": CONTAINER,
        "image": ticket.pinned,
        "args" if ticket.entrypoint == "used" else "command": [f"{HOME}/{ticket.start}"],
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        "resources": {"requests": requests, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": name, "mountPath": path} for path, name in volumes.items()],
    }
    items = [{"key": _key(number), "path": path} for number, path in enumerate(suite)]
    pod: dict[str, Any] = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": _security(target, image_user),
        "nodeSelector": node_labels(target, ticket),
        "tolerations": [each.model_dump(exclude_none=True) for each in target.tolerations],
        "imagePullSecrets": [{"name": name} for name in target.pull_secrets],
        **({"runtimeClassName": target.runtime_class} if target.runtime_class else {}),
        "containers": [container],
        "volumes": [
            {
                "name": "suite",
                "configMap": {"name": ticket.name, "items": items, "defaultMode": 0o555},
            },
            {"name": "scratch", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}},
        ],
    }
    for number, (to, path) in enumerate(ticket.mounts.items()):
        pod["volumes"].append({"name": f"mount-{number}", "hostPath": {"path": path}})
        container["volumeMounts"].append(
            {"name": f"mount-{number}", "mountPath": to, "readOnly": True}
        )
    if ticket.watcher_image:
        _add_watcher(pod, container, ticket.watcher_image)
    labels = {"app.kubernetes.io/managed-by": "imagesmith", LABEL: ticket.name}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": ticket.name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            # These clean up after an imagesmith that never comes back.
            "activeDeadlineSeconds": target.deadline + target.time_limit + 600,
            "ttlSecondsAfterFinished": 86400,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _add_watcher(pod: dict[str, Any], container: dict[str, Any], image: str) -> None:
    """A ConfigMap holds 1 MB. So an init container joins it with the watcher, in a volume."""
    pod["volumes"][0]["name"] = "job"
    pod["volumes"].append({"name": "suite", "emptyDir": {}})
    pod["initContainers"] = [
        {
            "name": "watcher",
            "image": image,
            "command": [f"{FILES_FOLDER}/{WATCHER}/unpack", FILES_FOLDER, "/job", HOME],
            "resources": {"limits": {"cpu": "1", "memory": "128Mi"}},
            "securityContext": container["securityContext"],
            "volumeMounts": [
                {"name": "job", "mountPath": "/job"},
                {"name": "suite", "mountPath": HOME},
            ],
        }
    ]


def config_map(ticket: Ticket, suite: Mapping[str, bytes]) -> dict[str, Any]:
    data = {_key(n): base64.b64encode(content).decode() for n, content in enumerate(suite.values())}
    metadata = {"name": ticket.name, "labels": {LABEL: ticket.name}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}


def _key(number: int) -> str:
    return f"file-{number}"


def read_state(found_job: Any, pod: Any, refusal: str = "") -> State:
    """Either may be None. `refusal` is why the Job could not create its pod."""
    if found_job is None:
        return State("absent")
    if pod is None:
        failed = _conditions(found_job).get("Failed") or _conditions(found_job).get("FailureTarget")
        if failed or _conditions(found_job).get("Complete"):
            return State("lost", f"its pod is gone ({(failed or {}).get('reason', 'removed')})")
        if re.search(_FOR_GOOD, refusal):
            return State("refused", refusal)
        return State("pending", refusal or "no pod yet; see the Job's events")
    status, node = pod.get("status", {}), pod["spec"].get("nodeName")
    phase, state = status.get("phase"), _container(pod).get("state", {})
    waiting = state.get("waiting") or {}
    for first in status.get("initContainerStatuses") or ():
        waiting = first.get("state", {}).get("waiting") or waiting
    if disruption := _conditions(pod).get("DisruptionTarget"):
        return State("lost", f"{disruption.get('reason')} on {node}")
    if phase == "Succeeded":
        return State("ended")
    if phase in ("Failed", "Unknown") and status.get("reason"):
        return State("lost", f"{status['reason']} on {node}: {status.get('message', '')}")
    if phase == "Failed":
        return State("ended")
    if pod["metadata"].get("deletionTimestamp"):
        return State("lost", "its pod was deleted")
    if state.get("terminated"):  # a sidecar keeps the pod running
        return State("ended")
    if (reason := waiting.get("reason", "")).startswith((*_CANNOT_START, *_TRIED_AGAIN)):
        why = f"{reason} on {node}: {waiting.get('message', '')}"
        return State("unknown" if reason in _TRIED_AGAIN else "lost", why)
    if node:
        return State("running", f"on {node}")
    return State(
        "pending", next((c.get("message", "") for c in status.get("conditions") or ()), "")
    )


def facts_of(pod: Any) -> dict[str, str]:
    """As node.sh would report them."""
    container = _container(pod)
    ended = container.get("state", {}).get("terminated") or {}
    # A runtime takes an image by the digest in the spec. Its imageID is any digest that the node
    # knows for that image, so it counts only if something has rewritten the spec.
    asked = next(each["image"] for each in pod["spec"]["containers"] if each["name"] == CONTAINER)
    image = asked if "@" in asked else container.get("imageID", "")
    facts = {"node": pod["spec"].get("nodeName", ""), "image": image}
    # A worker that was killed for memory would look like a crash, though the suite ends well.
    if ended.get("exitCode") == 0 and ended.get("reason") != "OOMKilled":
        return facts | {"end": ""}
    why = f"{ended.get('reason', 'Error')}, status {ended.get('exitCode')}"
    return facts | {"trouble": f"The container ended badly ({why}). {ended.get('message', '')}"}


def _container(pod: Any) -> Any:
    """The status of the suite's. A cluster may add containers of its own to any pod."""
    listed = pod.get("status", {}).get("containerStatuses") or ()
    return next((each for each in listed if each["name"] == CONTAINER), {})


def _conditions(found: Any) -> dict[str, Any]:
    listed = found.get("status", {}).get("conditions") or ()
    return {each["type"]: each for each in listed if each["status"] == "True"}
