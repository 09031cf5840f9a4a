"""`pick --fleet` and `policy` before the real scheduler, Kustomize, Helm and Kyverno's CLI."""

import json
import os
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.oci.manifest import CONFIG, MANIFEST
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Manifest, Registry, as_bytes
from imagesmith.publish import keys
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.envelope import Statement, sign_envelope
from imagesmith.publish.evidence import certificate_type
from imagesmith.store.ledger import read_ledger
from tests.cli_runner import imagesmith
from tests.control_plane import SPACE, ControlPlane
from tests.index import tls_context
from tests.pick.fleets import (
    BRANCH,
    CPU,
    LIBCUDA_580,
    MAJOR,
    MINOR,
    affinity,
    certify,
    mixed_nodes,
    selected,
    term,
    write_nodes,
)
from tests.publish.kyverno import KINDS, pod, refused
from tests.registries import BASIC
from tests.runners.conftest import serve  # noqa: F401 (a fixture)
from tests.waiting import until

pytestmark = pytest.mark.engine

ROOT = Path(__file__).parents[2]
HOSTNAME = "kubernetes.io/hostname"
NODES = mixed_nodes()
GPU_NODES = {each["metadata"]["name"] for each in NODES} - {"cpu"}


def named(pattern):
    return {name for name in GPU_NODES if re.fullmatch(pattern, name)}


# Each image: its archs, driver floor, libcuda and platform; then the nodes that it runs on.
IMAGES = {
    "2.8.0": ((75, 80, 89, 90), "525.60.13", None, "amd64", named("(t4|a100|l4|4090|h100)-.*")),
    "2.9.0": ((90,), "570.86.20", None, "arm64", named("gh200-580")),
    "2.10.0": ((89,), "580.65.06", LIBCUDA_580, "amd64", named("l4-.*|4090-580")),
    "2.11.0": ((90, 100), "570.26", None, "amd64", named("(h100|b200)-5[78]0")),
}
PROXY = "127.0.0.1:1/proxy@sha256:" + "0" * 64
DEPLOYMENT = """\
apiVersion: v1
kind: Service
metadata: {name: app}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  replicas: 12
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      containers:
        - {name: proxy, image: "PROXY", args: [22:22, "on"]}
        - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 1}}}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]
              - matchExpressions: [{key: pool, operator: NotIn, values: [pool-1, "08", "y"]}]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: app}}}
""".replace("PROXY", PROXY)
JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: app, resources: {limits: {nvidia.com/gpu: 1}}}]
"""


@dataclass
class Site:
    folder: Path
    flags: list  # the fleet and the key
    repository: str
    runs_on: dict  # by an image's reference

    def pick(self, *flags):
        return imagesmith("pick", *self.flags, "--from", self.repository, *flags)


def push_certified(client, key, version, archs, floor, libcuda, cpu):
    """Pushes an image with no layers, with a signed certificate and a tag for each arch."""
    settings = {"os": "linux", "architecture": cpu, "rootfs": {"type": "layers"}, "author": version}
    config = client.put_blob(as_bytes(settings), CONFIG)
    fields = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": []}
    manifest = Manifest(as_bytes(fields), MANIFEST)
    certify(config["digest"], archs, floor, libcuda, version=version, platform=f"linux/{cpu}")
    for entry in read_ledger(config["digest"]).entries:
        tag = f"app-sm{entry.arch}-{config['digest'][7:19]}"
        client.put_manifest(tag, manifest)
        predicate = json.loads(entry.path.read_text()) | {"tags": [tag]}
        statement = Statement((manifest.digest,), certificate_type(entry.arch), predicate)
        envelope = sign_envelope(client.reference.name, statement, key)
        Attachments(client, manifest).attach({statement.predicate_type: envelope}, key.public.hint)
    return str(client.reference.at(manifest.digest))


@pytest.fixture(scope="module")
def site(home, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "config.json").write_text(json.dumps({"auths": {registry.host: {"auth": BASIC}}}))
    repository = f"{registry.host}/team/{os.urandom(4).hex()}"
    public_key = keys.generate(folder / "team.key", b"")
    key = keys.read_private(str(folder / "team.key"), lambda: b"")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_CONFIG", str(folder))
        patch.setenv("DOCKER_HOST", "unix:///none")
        patch.setenv("IMAGESMITH_HOME", str(folder / "publisher"))
        client, runs_on = Registry(Reference.parse(repository), Network.from_host()), {}
        for version, (*facts, nodes) in IMAGES.items():
            runs_on[push_certified(client, key, version, *facts)] = nodes
        patch.setenv("IMAGESMITH_HOME", str(home))
        flags = ["--fleet", write_nodes(folder, NODES), "--key", public_key]
        yield Site(folder, flags, repository, runs_on)


@pytest.fixture(scope="module")
def run(site):
    specs = ["kubernetes-client", "kubernetes-helm"]
    tools = conda.install("k8s-clients", specs, Network.from_host()) / "bin"

    def run(tool, *words, stdin=None):
        env = os.environ | {"KUBECONFIG": str(site.folder / "config"), "HOME": str(site.folder)}
        done = subprocess.run(
            [tools / tool, *words], input=stdin, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def cluster(serve, site):  # noqa: F811
    tls_context(site.folder)
    started = ControlPlane(serve, site.folder, "deployment,replicaset,job")
    for each in NODES:
        started.api.post("/api/v1/nodes", json=each).raise_for_status()
        started.patch(f"/api/v1/nodes/{each['metadata']['name']}", {"spec": {"taints": []}})
    return started


def scheduled_pods(cluster, label, count):
    """Waits until the scheduler has placed each pod, or has found no node for it."""

    def decided():
        pods = cluster.api.get(f"{SPACE}/pods", params={"labelSelector": label}).json()["items"]
        return (
            len(pods) == count and all(each["status"].get("conditions") for each in pods) and pods
        )

    return until(decided)


def nodes_by_image(pods):
    landed = {}
    for each in pods:
        if "nodeName" in each["spec"]:
            image = each["spec"]["containers"][-1]["image"]
            landed.setdefault(image, set()).add(each["spec"]["nodeName"])
    return landed


def test_pods_land_on_their_nodes_and_are_admitted(site, cluster, run):
    """Each Deployment has more pods than nodes, and one pod a node, so it fills all it may."""
    fleet = site.folder / "from-kubectl.json"
    fleet.write_text(run("kubectl", "get", "nodes", "-o", "json"))
    answer = site.pick("--json", "--fleet", fleet).json
    placed = {each["reference"]: set(each["nodes"]) for each in answer["placements"]}
    assert len(placed) == 4 and all(placed[image] <= site.runs_on[image] for image in placed)
    left_out = {name for each in answer["unplaced"] for name in each["nodes"]}
    assert left_out == {"b200-535", "gh200-535", "gh200-570"}
    assert set().union(*placed.values()) == GPU_NODES - left_out

    (manifest := site.folder / "app.yaml").write_text(DEPLOYMENT)
    site.pick("--format=kustomize", "--manifest", manifest, "--out", site.folder / "app")
    text = run("kubectl", "kustomize", site.folder / "app")
    run("kubectl", "apply", "-f-", stdin=text)
    pods = scheduled_pods(cluster, "app=app", 12 * text.count("kind: Deployment"))
    own_choice = selected(
        NODES, list(yaml.safe_load_all(DEPLOYMENT))[1]["spec"]["template"]["spec"]
    )
    expected = {image: nodes & own_choice for image, nodes in placed.items() if nodes & own_choice}
    assert nodes_by_image(pods) == expected != placed
    proxy = pods[0]["spec"]["containers"][0]
    assert (proxy["image"], proxy["args"]) == (PROXY, ["22:22", "on"])

    (values := site.folder / "values.yaml").write_text(site.pick("--format=helm").out)
    chart = ROOT / "examples/fleet/chart"
    text = run("helm", "template", "web", chart, "-f", values, "--set=replicas=3")
    run("kubectl", "apply", "-f-", stdin=text)
    helm_pods = scheduled_pods(cluster, "app=web", 3 * len(placed))
    landed = nodes_by_image(helm_pods)
    assert landed.keys() == placed.keys() and all(landed[each] <= placed[each] for each in placed)

    manifest.write_text(JOB)
    site.pick("--format=kustomize", "--manifest", manifest, "--out", site.folder / "job")
    run("kubectl", "apply", "-k", site.folder / "job")
    ((image, nodes),) = nodes_by_image(scheduled_pods(cluster, "job-name", 1)).items()
    assert nodes <= placed[image]

    samples = {each["metadata"]["generateName"]: each for each in pods + helm_pods}
    to_admit = []
    for name, each in samples.items():
        each["spec"].pop("nodeName", None)
        to_admit.append(pod(f"{name}pod", "") | {"spec": each["spec"]})
    newest, on_b200 = list(site.runs_on)[-1], {MAJOR: "10", BRANCH: "580"}
    to_admit.append(pod("on-a-new-node", newest, nodeName="new", nodeSelector=on_b200))
    too_wide = pod("too-wide", newest, affinity=affinity(term((MAJOR, "Gt", "8"))))
    for kind in KINDS:
        flags = [*site.flags, "--kind", kind, "--allow", "127.0.0.1:1/proxy@*"]
        assert refused(site, [*to_admit, too_wide], *flags) == {"too-wide"}


def without_hostname(node):
    labels = {key: value for key, value in node["metadata"]["labels"].items() if key != HOSTNAME}
    return {"metadata": {"name": node["metadata"]["name"], "labels": labels}}


# Another node of a kind may join, so ruling out a host does not rule out its kind.
LATER_NODES = list(map(without_hostname, NODES))


def random_spec(chance, likely_nodes):
    """Returns a selector that is mostly about one of `likely_nodes`, so that many are admitted."""
    target = chance.choice(sorted(likely_nodes))
    (labels,) = [each["metadata"]["labels"] for each in NODES if each["metadata"]["name"] == target]
    keys = [MAJOR, MINOR, BRANCH, CPU, "nvidia.com/gpu.product", "pool", HOSTNAME]

    def expression(key):
        other = chance.choice(NODES[1:])["metadata"]["labels"][key]
        choices = [("In", labels[key])] * 4 + [("In", labels[key], other), ("NotIn", other)]
        choices += [("Exists",), ("DoesNotExist",)]
        if labels[key].isdigit():
            number = int(labels[key])
            choices += [("Gt", str(max(number - 1, 0))), ("Lt", str(number + 1)), ("Gt", other)]
        return (key, *chance.choice(choices))

    def random_term():
        made = term(*map(expression, chance.sample(keys, chance.randrange(6))))
        if chance.random() < 0.1:
            made["matchFields"] = term(("metadata.name", "In", target))["matchExpressions"]
        return made

    spec = {}
    if chance.random() < 0.3:
        spec["nodeSelector"] = {
            key: labels[key] for key in chance.sample(keys, chance.randrange(3))
        }
    if chance.random() < 0.8:
        spec["affinity"] = affinity(*(random_term() for _ in range(chance.choice([1, 1, 2, 3]))))
    if chance.random() < 0.1:
        spec["nodeName"] = target
    return spec


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "count"), [(0, 40), pytest.param(1, 500, marks=pytest.mark.slow)])
def test_the_policy_agrees_with_a_plain_reading_of_selectors(site, kind, seed, count):
    chance, pods, expected = random.Random(seed), [], set()
    while len(pods) < count:
        image, runs_on = chance.choice(list(site.runs_on.items()))
        spec = random_spec(chance, runs_on)
        allowed = (selected(NODES, spec) | selected(LATER_NODES, spec)) & GPU_NODES
        if not allowed and chance.random() < 0.8:
            continue
        pods.append(pod(f"p{len(pods)}", image, **spec))
        if not (allowed or GPU_NODES) <= runs_on:
            expected.add(pods[-1]["metadata"]["name"])
    assert count / 5 < len(expected) < count * 4 / 5
    assert refused(site, pods, *site.flags, "--kind", kind) == expected
