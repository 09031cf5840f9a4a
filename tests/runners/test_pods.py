"""What a pod's status means."""

import pytest

from imagesmith.runners.pods import facts_of, read_state

SIDECAR = {"name": "istio-proxy", "imageID": "proxy", "state": {"running": {}}}


def pod(phase, state, *others, **status):
    containers = [*others, {"name": "suite", "imageID": "ours", "state": state}]
    status |= {"phase": phase, "containerStatuses": containers}
    return {"metadata": {}, "spec": {"nodeName": "n1"}, "status": status}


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
