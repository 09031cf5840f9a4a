"""What a pod's status means."""

import pytest

from imagesmith.config.targets import Kubernetes
from imagesmith.runners.pods import facts_of, job, read_state
from tests.runners.tickets import TICKET

SIDECAR = {"name": "istio-proxy", "imageID": "proxy", "state": {"running": {}}}


def pod(phase, state, *others, **status):
    containers = [*others, {"name": "suite", "imageID": "ours", "state": state}]
    status |= {"phase": phase, "containerStatuses": containers}
    spec = {"nodeName": "n1", "containers": [{"name": "suite", "image": "ours"}]}
    return {"metadata": {}, "spec": spec, "status": status}


def test_the_digest_in_the_spec_outranks_the_one_that_the_node_knew_first():
    found = pod("Succeeded", {"terminated": {"exitCode": 0}})
    found["spec"]["containers"][0]["image"] = "r.example/x@sha256:1"
    assert facts_of(found)["image"] == "r.example/x@sha256:1"


@pytest.mark.parametrize(
    ("refusal", "phase"),
    [
        ('admission webhook "validate.kyverno.svc" denied the request: no label', "refused"),
        ("failed quota: gpus: must specify limits.memory", "refused"),
        ("exceeded quota: gpus, requested: requests.nvidia.com/gpu=1", "pending"),
        ('failed calling webhook "x": connection refused', "pending"),
    ],
)
def test_only_a_refusal_that_may_pass_is_waited_out(refusal, phase):
    state = read_state({}, None, refusal)
    assert (state.phase, state.detail) == (phase, refusal)


@pytest.mark.parametrize(
    ("user", "is_known"),
    [("1000", True), ("65534:0", True), ("0:5", False), ("app", False), ("", False)],
)
def test_a_pod_says_that_it_is_not_root_where_a_kubelet_can_tell(user, is_known):
    spec = job(Kubernetes(kind="kubernetes", registry="r.example/x"), TICKET, {}, user)["spec"]
    assert ("runAsNonRoot" in spec["template"]["spec"]["securityContext"]) == is_known


@pytest.mark.parametrize(
    ("of_image", "asked"),
    [("video", "compute,utility,video"), ("all", "all"), ("", "compute,utility")],
)
def test_a_pod_keeps_the_driver_capabilities_of_its_image(of_image, asked):
    ticket = TICKET.model_copy(update={"image_env": {"NVIDIA_DRIVER_CAPABILITIES": of_image}})
    spec = job(Kubernetes(kind="kubernetes", registry="r.example/x"), ticket, {}, "")["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    assert container["env"] == [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": asked}]


def test_the_suite_ends_though_a_sidecar_runs_on():
    found = pod("Running", {"terminated": {"exitCode": 0}}, SIDECAR)
    assert read_state({}, found).phase == "ended"
    assert facts_of(found) == {"node": "n1", "image": "ours", "end": ""}


def test_the_end_of_a_sidecar_is_not_the_suites():
    done = SIDECAR | {"state": {"terminated": {"exitCode": 0}}}
    found = pod("Running", {"running": {}}, done)
    assert read_state({}, found).phase == "running" and "end" not in facts_of(found)


@pytest.mark.parametrize("ended", [{"exitCode": 0, "reason": "OOMKilled"}, {"exitCode": 143}])
def test_a_kill_is_trouble_beside_a_sidecar_too(ended):
    facts = facts_of(pod("Running", {"terminated": ended}, SIDECAR))
    assert "end" not in facts and f"status {ended['exitCode']}" in facts["trouble"]


def test_a_pod_that_is_being_deleted_is_lost_however_the_suite_ends():
    found = pod("Running", {"terminated": {"exitCode": 0}}, SIDECAR)
    found["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert read_state({}, found).phase == "lost"


@pytest.mark.parametrize(
    ("reason", "phase"),
    [
        ("ErrImagePull", "unknown"),
        ("ImagePullBackOff", "unknown"),
        ("ImageInspectError", "unknown"),
        ("InvalidImageName", "lost"),
        ("ErrImageNeverPull", "lost"),
        ("CreateContainerConfigError", "lost"),
    ],
)
def test_a_pull_that_the_kubelet_tries_again_is_given_time(reason, phase):
    state = read_state({}, pod("Pending", {"waiting": {"reason": reason, "message": "why"}}))
    assert (state.phase, state.detail) == (phase, f"{reason} on n1: why")
