"""Builds the objects that are sent to Kubernetes, and interprets a pod's status. Pure."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from imagesmith.config.targets import Kubernetes
from imagesmith.engine.sandbox_rules import add_to_pod
from imagesmith.gpu.access import DRIVER_CAPABILITIES, GpuPassthrough
from imagesmith.oci.uploads import FILES_FOLDER
from imagesmith.runners.backend import State
from imagesmith.runners.job import sandbox_for
from imagesmith.runners.suite_files import HOME, WATCHER
from imagesmith.runners.ticket import Ticket

LABEL = "imagesmith/job"
CONTAINER = "suite"
_FROM_DEVICE_PLUGIN = GpuPassthrough("kubernetes", env=DRIVER_CAPABILITIES)
_CANNOT_START = ("InvalidImageName", "ErrImageNeverPull", "CreateContainer")
_TRIED_AGAIN = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError")  # by the kubelet
# A full quota, or a webhook that is down, may go away. These refusals do not.
_LASTING_REFUSAL = (
    r"violates PodSecurity|denied (the )?request|must specify|usage per|security context"
)


def node_labels(target: Kubernetes, ticket: Ticket) -> dict[str, str]:
    """Returns the labels that select nodes with the ticket's kind of CPU and GPU."""
    major, minor = map(str, divmod(ticket.arch, 10))
    usual_labels = {"nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor}
    cpu_label = {"kubernetes.io/arch": ticket.platform.partition("/")[2]}
    return cpu_label | target.archs.get(ticket.arch, usual_labels)


def gpu_resource(target: Kubernetes, ticket: Ticket) -> str:
    """Returns the name of the resource that a pod requests to get a GPU of the ticket's arch."""
    return target.gpu_resources.get(ticket.arch, "nvidia.com/gpu")


def job(
    target: Kubernetes, ticket: Ticket, suite: Mapping[str, bytes], image_user: str
) -> dict[str, Any]:
    """Returns the Job that runs the suite once, with its files from the ticket's ConfigMap."""
    labels = {"app.kubernetes.io/managed-by": "imagesmith", LABEL: ticket.name}
    pod = _pod_spec(target, ticket, suite, image_user)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": ticket.name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            # These two clean up after an imagesmith that never comes back.
            "activeDeadlineSeconds": target.deadline + target.time_limit + 600,
            "ttlSecondsAfterFinished": 86400,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _pod_spec(
    target: Kubernetes, ticket: Ticket, suite: Mapping[str, bytes], image_user: str
) -> dict[str, Any]:
    """Returns the spec of the pod that runs the suite in the sandbox, with one GPU."""
    limits = {**target.resources, gpu_resource(target, ticket): "1"}
    requests = {} if "cpu" in target.resources else {"cpu": "2"}  # a starved check seems to hang
    container: dict[str, Any] = {
        "name": CONTAINER,
        "image": ticket.pinned,
        "resources": {"requests": requests, "limits": limits},
        "volumeMounts": [{"name": "suite", "mountPath": HOME}],
    }
    items = [{"key": _config_map_key(number), "path": path} for number, path in enumerate(suite)]
    files = {"items": items, "defaultMode": 0o555}
    volume = {"name": "suite", "configMap": {"name": ticket.name, **files}}
    if needs_secret(ticket):
        volume = {"name": "suite", "secret": {"secretName": ticket.name, **files}}
    pod: dict[str, Any] = {
        "restartPolicy": "Never",
        "securityContext": _user_settings(target, image_user),
        "nodeSelector": node_labels(target, ticket),
        "tolerations": [rule.model_dump(exclude_none=True) for rule in target.tolerations],
        "imagePullSecrets": [{"name": name} for name in target.pull_secrets],
        "containers": [container],
        "volumes": [volume],
    }
    if target.runtime_class:
        pod["runtimeClassName"] = target.runtime_class
    add_to_pod(sandbox_for(ticket, _FROM_DEVICE_PLUGIN), pod, container)
    if ticket.watcher_image:
        _add_watcher(pod, container, ticket.watcher_image)
    return pod


def _user_settings(target: Kubernetes, image_user: str) -> dict[str, Any]:
    """Returns the part of a pod's securityContext that says which user runs it.

    The `restricted` standard demands `runAsNonRoot`. That is set only if the user is a number other
    than 0, because a kubelet cannot check a user's name.
    """
    if target.run_as_user:
        return {"runAsUser": target.run_as_user, "runAsNonRoot": True}
    if re.fullmatch(r"0*[1-9]\d*(:.*)?", image_user):
        return {"runAsNonRoot": True}
    return {}


def _add_watcher(pod: dict[str, Any], container: dict[str, Any], image: str) -> None:
    """Adds an init container that copies the watcher and the ConfigMap's files into one volume.

    The watcher comes from `image`, because a ConfigMap holds only 1 MB.
    """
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


def needs_secret(ticket: Ticket) -> bool:
    """Returns whether the suite's files hold the values of variables, which may be tokens."""
    return any(workload.variables for workload in ticket.workloads)


def suite_holder(ticket: Ticket, suite: Mapping[str, bytes]) -> dict[str, Any]:
    """Returns the ConfigMap or Secret that holds the suite's files for the ticket's Job."""
    data = {}
    for number, content in enumerate(suite.values()):
        data[_config_map_key(number)] = base64.b64encode(content).decode()
    metadata = {"name": ticket.name, "labels": {LABEL: ticket.name}}
    if needs_secret(ticket):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}


def _config_map_key(number: int) -> str:
    """Returns the key of the suite's file with this number. A key cannot hold a path."""
    return f"file-{number}"


def read_state(job: Any, pod: Any, refusal: str = "") -> State:
    """Returns the state of a run, from its Job and its pod. Either may be None.

    `refusal` is the reason why the Job could not create its pod, if an event gave a reason.
    """
    if job is None:
        return State("absent")
    if pod is None:
        return _state_without_pod(job, refusal)
    return _state_of_pod(pod)


def _state_without_pod(job: Any, refusal: str) -> State:
    """Returns the state of a Job that has no pod: the pod is gone, was refused, or is to come."""
    conditions = _true_conditions(job)
    if failure := conditions.get("Failed") or conditions.get("FailureTarget"):
        return State("lost", f"its pod is gone ({failure.get('reason', 'removed')})")
    if "Complete" in conditions:
        return State("lost", "its pod is gone (removed)")
    if re.search(_LASTING_REFUSAL, refusal):
        return State("refused", refusal)
    return State("pending", refusal or "no pod yet; see the Job's events")


def _state_of_pod(pod: Any) -> State:
    """Returns the state of a run whose pod exists."""
    status = pod.get("status", {})
    phase = status.get("phase")
    node = pod["spec"].get("nodeName")
    if disruption := _true_conditions(pod).get("DisruptionTarget"):
        return State("lost", f"{disruption.get('reason')} on {node}")
    if phase in ("Failed", "Unknown") and status.get("reason"):
        return State("lost", f"{status['reason']} on {node}: {status.get('message', '')}")
    if phase in ("Succeeded", "Failed"):
        return State("ended")
    if pod["metadata"].get("deletionTimestamp"):
        return State("lost", "its pod was deleted")
    if _suite_status(pod).get("state", {}).get("terminated"):  # a sidecar keeps the pod running
        return State("ended")

    waiting = _why_waiting(pod)
    reason = waiting.get("reason", "")
    if reason.startswith(_CANNOT_START + _TRIED_AGAIN):
        detail = f"{reason} on {node}: {waiting.get('message', '')}"
        return State("unknown" if reason in _TRIED_AGAIN else "lost", detail)
    if node:
        return State("running", f"on {node}")
    conditions = status.get("conditions") or [{}]
    return State("pending", conditions[0].get("message", ""))


def _why_waiting(pod: Any) -> Any:
    """Returns the `waiting` state of an init container, else of the suite's container, else {}."""
    waiting = _suite_status(pod).get("state", {}).get("waiting") or {}
    for init_status in pod.get("status", {}).get("initContainerStatuses") or ():
        waiting = init_status.get("state", {}).get("waiting") or waiting
    return waiting


def facts_of(pod: Any) -> dict[str, str]:
    """Returns the node, the image and the end of a finished pod, as node.sh would report them."""
    status = _suite_status(pod)
    # A runtime takes an image by the digest in the spec. Its imageID is any digest that the node
    # knows for that image, so it counts only if something has rewritten the spec.
    image = _suite_entry(pod["spec"]["containers"])["image"]
    if "@" not in image:
        image = status.get("imageID", "")
    facts = {"node": pod["spec"].get("nodeName", ""), "image": image}

    ending = status.get("state", {}).get("terminated") or {}
    # A worker that was killed for memory would look like a crash, though the suite ends well.
    if ending.get("exitCode") == 0 and ending.get("reason") != "OOMKilled":
        return facts | {"end": ""}
    why = f"{ending.get('reason', 'Error')}, status {ending.get('exitCode')}"
    return facts | {"trouble": f"The container ended badly ({why}). {ending.get('message', '')}"}


def _suite_status(pod: Any) -> Any:
    """Returns the status of the container that runs the suite, or {} if it has none yet."""
    return _suite_entry(pod.get("status", {}).get("containerStatuses") or ())


def _suite_entry(containers: Any) -> Any:
    """Returns the suite's entry in a list of containers, or {}. A cluster may add sidecars."""
    for container in containers:
        if container["name"] == CONTAINER:
            return container
    return {}


def _true_conditions(job_or_pod: Any) -> dict[str, Any]:
    """Returns the conditions of a Job or a pod that hold now, by their type."""
    conditions = job_or_pod.get("status", {}).get("conditions") or ()
    return {entry["type"]: entry for entry in conditions if entry["status"] == "True"}
