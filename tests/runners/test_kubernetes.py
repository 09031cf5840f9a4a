"""A real API server, scheduler and Job controller. The nodes are made up, and run nothing."""

import base64
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cli_runner import codes, command
from tests.control_plane import SPACE, ControlPlane
from tests.index import tls_context
from tests.runners.replay import suite_output
from tests.waiting import until

pytestmark = pytest.mark.engine


class Cluster(ControlPlane):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.logs = {}

    def add_node(self, name, major, minor, port, resource="nvidia.com/gpu"):
        labels = {"nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor}
        labels["kubernetes.io/arch"] = "amd64"
        self.api.post("/api/v1/nodes", json={"metadata": {"name": name, "labels": labels}})
        room = {"cpu": "8", "memory": "64Gi", "pods": "9", resource: "1"}
        status = {"capacity": room, "allocatable": room}
        status["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
        self.patch(f"/api/v1/nodes/{name}/status", {"status": status})
        taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
        self.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})

    def items(self, kind):
        root = SPACE.replace("api/", "apis/batch/") if kind == "jobs" else SPACE
        found = self.api.get(f"{root}/{kind}", params={"labelSelector": "imagesmith/job"})
        return [
            each for each in found.json()["items"] if "deletionTimestamp" not in each["metadata"]
        ]

    def pod_on(self, node):
        def placed():
            return [pod for pod in self.items("pods") if pod["spec"].get("nodeName") == node]

        return until(placed)[0]

    def finish(self, pod, record, phase="Succeeded", image=None):
        """As its kubelet would, had the suite given this record."""
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        volume = pod["spec"]["volumes"][0]["configMap"]
        key = next(item["key"] for item in volume["items"] if item["path"] == "job.json")
        data = self.api.get(f"{SPACE}/configmaps/{volume['name']}").json()["binaryData"]
        self.logs[name] = suite_output(record, json.loads(base64.b64decode(data[key]))["token"])
        ended = {"terminated": {"exitCode": 137 * (phase == "Failed")}}
        status = {"name": "suite", "state": ended, "ready": False, "restartCount": 0}
        status |= {"image": container["image"], "imageID": image or container["image"]}
        body = {"status": {"phase": phase, "containerStatuses": [status]}}
        self.patch(f"{SPACE}/pods/{name}/status", body)


@pytest.fixture(scope="module")
def cluster(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("k8s")
    tls = tls_context(folder)
    found = Cluster(serve, folder, "job,garbagecollector")

    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(found.logs[self.path.split("/")[3]])

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Kubelet) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, major, minor in (("hopper", "9", "0"), ("ampere", "8", "0")):
            found.add_node(name, major, minor, server.server_port)
        found.add_node("split", "10", "0", server.server_port, "nvidia.com/mig-1g.23gb")
        patch.setenv("KUBECONFIG", str(folder / "config"))
        yield found
        server.shutdown()


@pytest.fixture
def certify(cluster, derive, small, staging, on):
    """Starts the command, and gives a function that waits for its results."""
    image = derive(small, 'LABEL imagesmith.cell=""')

    def start(archs="90", **settings):
        flags = on(kind="kubernetes", registry=staging, pull_secrets=["login"], **settings)
        words = command("certify", image, "--arch", archs, *flags)
        process = subprocess.Popen(words, stdout=subprocess.PIPE)

        def results():
            found = json.loads(process.communicate(timeout=90)[0])["results"]
            assert cluster.items("jobs") == cluster.items("configmaps") == []
            until(lambda: not cluster.items("pods"))
            for pod in cluster.api.get(f"{SPACE}/pods").json()["items"]:  # as a kubelet would
                cluster.api.delete(f"{SPACE}/pods/{pod['metadata']['name']}?gracePeriodSeconds=0")
            results.findings = [each for result in found for each in result["findings"]]
            return [(result["verdict"], *codes(result)[:1]) for result in found]

        results.kill = process.kill
        return results

    return start


@pytest.fixture
def engine(docker):
    return docker


def test_jobs_are_placed_by_arch(cluster, certify):
    results = certify("90,80,89")
    hopper, ampere = cluster.pod_on("hopper"), cluster.pod_on("ampere")
    assert "@sha256:" in hopper["spec"]["containers"][0]["image"]
    assert hopper["spec"]["imagePullSecrets"] == [{"name": "login"}]
    cluster.finish(hopper, "torch")
    cluster.finish(ampere, "torch")  # its label is wrong, as the record is from an H100
    assert results() == [
        ("certified", "runtime-ptx"),
        ("error", "gpu-not-visible"),
        ("error", "no-such-node"),
    ]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"record": "crash"}, ("failed", "crash")),
        ({"record": "crash", "phase": "Failed"}, ("error", "job-lost")),
        # The node had the image from elsewhere, under another digest.
        ({"record": "torch", "image": "x@sha256:" + "0" * 64}, ("certified", "runtime-ptx")),
    ],
)
def test_failures(cluster, certify, how, expected):
    results = certify()
    cluster.finish(cluster.pod_on("hopper"), **how)
    assert results() == [expected]


def test_an_eviction_and_a_node_that_never_comes(cluster, certify):
    results = certify("90,89", autoscaled="true", deadline="4s")
    name = cluster.pod_on("hopper")["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.api.post(f"{SPACE}/pods/{name}/eviction", json=eviction).raise_for_status()
    assert results() == [("error", "job-lost"), ("error", "deadline")]


def test_a_killed_coordinator_picks_its_job_up(cluster, certify):
    first = certify()
    pod = cluster.pod_on("hopper")
    first.kill()
    cluster.finish(pod, "torch")
    assert certify()() == [("certified", "runtime-ptx")]


def test_an_image_that_was_swapped_in_the_spec(cluster, certify):
    results = certify()
    pod = cluster.pod_on("hopper")
    swap = [{"op": "replace", "path": "/spec/containers/0/image", "value": "x@sha256:" + "0" * 64}]
    kind = {"Content-Type": "application/json-patch+json"}
    cluster.api.patch(f"{SPACE}/pods/{pod['metadata']['name']}", json=swap, headers=kind)
    cluster.finish(pod, "torch")
    assert results() == [("error", "wrong-digest")]


def test_a_restricted_namespace(cluster, certify):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.patch(SPACE, {"metadata": {"labels": labels}})

    enforce("restricted")
    try:
        as_root = certify()
        assert as_root() == [("error", "target-error")]
        assert "violates PodSecurity" in as_root.findings[0]["message"]
        assert "run_as_user" in as_root.findings[0]["remedy"]
        results = certify(run_as_user=1000)
        cluster.finish(cluster.pod_on("hopper"), "torch")
        assert results() == [("certified", "runtime-ptx")]
    finally:
        enforce(None)


def test_nodes_that_offer_only_mig_instances(cluster, certify):
    results = certify("100")
    assert results() == [("error", "no-such-node")]
    assert "gpu_resources: {100: nvidia.com/mig-1g.23gb}" in results.findings[0]["remedy"]
    results = certify("100", gpu_resources={"100": "nvidia.com/mig-1g.23gb"})
    cluster.finish(cluster.pod_on("split"), "torch")  # the record is from an H100
    assert results() == [("error", "gpu-not-visible")]
