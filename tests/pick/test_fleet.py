"""`pick --fleet`: which node gets which image, and the files that say so."""

import os
import random

import pytest
import yaml

from imagesmith import api
from imagesmith.publish.trust import Trust
from imagesmith.store.ledger import read_ledger, store_publication
from tests.certify.records import store_record
from tests.cli_runner import imagesmith
from tests.pick.fleets import (
    A100,
    ARCHS,
    B200,
    BRANCH,
    CPU,
    DRIVERS,
    GH200,
    H100,
    L4,
    LIBCUDA_580,
    MAJOR,
    MINOR,
    RTX_4090,
    T4,
    affinity,
    bare_node,
    certify,
    node,
    selected,
    term,
    write_nodes,
)

OLD, _, NEW = DRIVERS
KARPENTER = {"karpenter.sh/nodepool": "gpu", "karpenter.k8s.aws/instance-gpu-name": "h100"}
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      containers:
        - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 1}}}
"""


@pytest.fixture(autouse=True)
def _registry_has_everything(own_record, monkeypatch):
    monkeypatch.setattr(Trust, "confirm", lambda *_: None)
    monkeypatch.setenv("DOCKER_HOST", "unix:///none")
    monkeypatch.setenv("IMAGESMITH_ENGINE", "docker")


def image(archs, floor="525.60.13", libcuda=None, is_published=True, **fields):
    digest = "sha256:" + os.urandom(32).hex()
    certify(digest, archs, floor, libcuda, **fields)
    if not is_published:
        return digest
    reference = f"127.0.0.1:1/app@{digest}"
    for entry in read_ledger(digest).entries:
        store_publication(entry, reference, ["tag"], set())
    return reference


@pytest.fixture
def pick(tmp_path):
    return lambda *nodes, **flags: api.pick(fleet=write_nodes(tmp_path, list(nodes)), **flags)


def nodes_by_image(picked):
    return {placement.reference: list(placement.nodes) for placement in picked.placements}


def test_each_node_gets_the_image_for_its_arch_driver_and_processor(pick):
    older = image([75, 80, 90], version="2.9.0")
    newer = image([80, 90], "580.65.06")
    arm = image([90], platform="linux/arm64")
    picked = pick(
        node("t4", T4, NEW),
        node("old-a100", A100, OLD),
        node("a100", A100, NEW),
        node("h100", H100, NEW),
        node("grace", GH200, NEW),
        node("b200", B200, NEW),
        bare_node("cpu", {}, "example.com/other"),
    )
    expected = {older: ["old-a100", "t4"], newer: ["a100", "h100"], arm: ["grace"]}
    assert nodes_by_image(picked) == expected
    assert [each.name for each in picked.placements] == ["sm75-80", "sm80-90", "sm90-arm64"]
    assert picked.placements[1].affinity == affinity(
        term(
            (MAJOR, "In", "8", "9"), (MINOR, "In", "0"), (BRANCH, "In", "580"), (CPU, "In", "amd64")
        )
    )
    (unplaced,) = picked.unplaced
    assert (unplaced.nodes, picked.reference) == (("b200",), None)
    assert "sm_100" in unplaced.reason and f"--arch 100@{NEW}" in unplaced.build


def random_node(chance, name):
    model = chance.choice(list(ARCHS))
    driver = chance.choice([*DRIVERS, "535.54.03", "580.95.01", None])
    made = node(name, model, driver)
    labels = made["metadata"]["labels"]
    style = chance.choice(["plain", "old-labels", "no-capability", "karpenter", "cloud"])
    if style == "old-labels":
        for key in [key for key in labels if "driver-version" in key]:
            value = labels.pop(key)
            if not key.endswith("full"):
                labels[key.replace("-version", "").replace("revision", "rev")] = value
    if style in ("no-capability", "cloud"):
        del labels[MAJOR], labels[MINOR]
    if style == "karpenter":
        labels["karpenter.sh/nodepool"] = chance.choice("ab")
        labels["karpenter.k8s.aws/instance-gpu-name"] = model.lower()
    if style == "cloud":
        labels["cloud.google.com/gke-accelerator"] = labels.pop("nvidia.com/gpu.product").lower()
    return made, {"gpu": model, "driver": driver, "platform": labels[CPU]}


@pytest.mark.parametrize("seed", range(8))
def test_a_fleet_agrees_with_pick_and_each_affinity_is_exact(pick, seed, monkeypatch):
    monkeypatch.setattr("imagesmith.workflows.pick.Picker.report", lambda _, picked: picked)
    chance = random.Random(seed)
    for number in range(6):
        image(
            chance.sample(sorted(set(ARCHS.values())), 3),
            chance.choice(["525.60.13", "535.104.05", "580.65.06", "580.95.05"]),
            chance.choice([None, LIBCUDA_580]),
            version=f"2.{6 + number}.0",
            platform=chance.choice(["linux/amd64", "linux/amd64", "linux/arm64"]),
        )
    hosts = {f"n{number}": random_node(chance, f"n{number}") for number in range(50)}
    nodes = [made for made, _ in hosts.values()]
    picked = pick(*nodes)
    references = {name: None for each in picked.unplaced for name in each.nodes}
    for placement in picked.placements:
        assert selected(nodes, {"affinity": placement.affinity}) == set(placement.nodes)
        references |= dict.fromkeys(placement.nodes, placement.reference)
    assert references == {name: api.pick(**host).reference for name, (_, host) in hosts.items()}
    assert len({each.name for each in picked.placements}) == len(picked.placements) > 1


def test_forward_compatibility_selects_only_the_model_that_has_it(pick):
    image([89], "580.65.06", LIBCUDA_580)
    (placement,) = pick(node("l4", L4, OLD)).placements
    later = [node("another-l4", L4, OLD), node("geforce", RTX_4090, OLD)]
    assert selected(later, {"affinity": placement.affinity}) == {"another-l4"}
    assert [finding.code for finding in placement.findings] == ["forward-compatibility"]


def test_karpenters_nodes_are_selected_by_labels_that_it_knows(pick):
    image([90], "580.65.06")
    new, old = node("new", H100, NEW, KARPENTER), node("old", H100, OLD, KARPENTER)
    (placement,) = pick(new).placements
    yet_to_start = bare_node("planned", KARPENTER)
    assert selected([new, yet_to_start], {"affinity": placement.affinity}) == {"new", "planned"}
    assert not placement.findings

    (placement,) = pick(new, old).placements
    assert selected([new, old], {"affinity": placement.affinity}) == {"new"}
    (finding,) = placement.findings
    assert finding.code == "labels-unknown-to-karpenter" and BRANCH in finding.message


def test_a_driver_that_no_label_gives(pick):
    image([89], "580.65.06")
    gke = bare_node("gke", {"cloud.google.com/gke-accelerator": "nvidia-l4"})
    (finding,) = pick(gke).placements[0].findings
    assert finding.code == "driver-unknown" and "580.65.06" in finding.message
    assert not pick(gke, driver=580).placements[0].findings
    picked = pick(gke, node("labelled", L4, NEW), driver=535)
    assert (picked.placements[0].nodes, picked.unplaced[0].nodes) == (("labelled",), ("gke",))
    assert picked.unplaced[0].findings[0].code == "driver-too-old"


@pytest.mark.parametrize(
    ("labels", "resource", "gpu"),
    [
        ({"node.kubernetes.io/instance-type": "Standard_NC4as_T4_v3"}, "gpu", 75),
        ({"node.kubernetes.io/instance-type": "a2-highgpu-1g"}, "gpu", None),
        ({"eks.amazonaws.com/instance-gpu-name": "l4"}, "gpu", 89),
        ({"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3-SHARED"}, "gpu.shared", 90),
        ({"nvidia.com/mig-1g.5gb.product": "A100-PCIE-40GB-MIG-1g.5gb"}, "mig-1g.5gb", 80),
    ],
)
def test_the_labels_of_clouds_and_of_shared_gpus(pick, labels, resource, gpu):
    image([75, 80, 86, 89, 90])
    placements = pick(bare_node("n", labels, f"nvidia.com/{resource}")).placements
    assert [each.name for each in placements] == ([f"sm{gpu}"] if gpu else [])


def test_nodes_that_cannot_be_read_do_not_stop_the_others(pick):
    reference = image([90])
    nodes = [
        node("good", H100, NEW),
        bare_node("bare", {}),
        bare_node("counted", {"gpu": "80", "gpu-pool": "p4"}),
        bare_node("in-doubt", {"accelerator": "h100", "gpu-type": "a100"}),
        node("power", H100, NEW, {CPU: "ppc64le"}),
        bare_node("own-label", {"accelerator": "h100"}),
    ]
    picked = pick(*nodes)
    assert selected(nodes, {"affinity": picked.placements[0].affinity}) == {"good", "own-label"}
    assert nodes_by_image(picked) == {reference: ["good", "own-label"]}
    assert [each.nodes for each in picked.unplaced] == [("bare", "counted", "in-doubt"), ("power",)]


def test_an_image_that_nodes_can_pull_comes_first(pick):
    local = image([80, 90], is_published=False)
    published = image([90], version="2.9.0")
    nodes = node("a100", A100, NEW), node("h100", H100, NEW)
    picked = pick(*nodes)
    assert nodes_by_image(picked) == {local: ["a100"], published: ["h100"]}
    assert picked.placements[0].findings[0].code == "not-published"
    picked = pick(*nodes, format="helm")
    assert [each["image"] for each in yaml.safe_load(picked.text)["placements"]] == [published]
    assert (picked.unplaced[0].findings[0].code, picked.unplaced[0].build) == (
        "not-published",
        None,
    )


def test_images_of_two_projects_are_pointed_out(pick):
    vision = image([80], matrix="vision")
    image([90], matrix="speech")
    nodes = node("a100", A100, NEW), node("h100", H100, NEW)
    assert [finding.code for finding in pick(*nodes).findings] == ["mixed-images"]
    assert nodes_by_image(pick(*nodes, matrix="vision")) == {vision: ["a100"]}


def test_the_build_for_other_nodes_keeps_the_framework(pick, matrix):
    store_record("cupy")
    nodes = node("a100", A100, NEW), node("h100", H100, NEW)
    assert f"--framework cupy --arch 80@{NEW}" in pick(*nodes).unplaced[0].build
    path = matrix("name: vision\nframeworks: {jax: latest}")
    build = pick(*nodes, matrix=path).unplaced[0].build
    assert build == f"imagesmith build --matrix {path} --arch 80@{NEW}"


def test_the_command_line_with_a_csv(tmp_path):
    local = image([80], is_published=False)
    fleet = tmp_path / "hosts.csv"
    fleet.write_text("Host,name,driver\nn1,A100,535\nn1,A100,535\nn2,A100,580\n")
    ran = imagesmith("pick", "--fleet", fleet)
    assert ran.code == 0 and local in ran.out and "n1, n2" in ran.out
    fleet.write_text("name,driver\nA100,535\nGH200,580\n")
    ran = imagesmith("pick", "--fleet", fleet, "--format", "json", "--explain")
    (placement,), (unplaced,) = ran.json["placements"], ran.json["unplaced"]
    assert (ran.code, placement["nodes"], unplaced["nodes"]) == (
        1,
        ["hosts.csv:2"],
        ["hosts.csv:3"],
    )
    twins = [node("amd64", A100, OLD), node("arm64", A100, OLD, {CPU: "arm64"})]
    assert selected(twins, {"affinity": placement["affinity"]}) == {"amd64"}
    assert "--platform linux/arm64" in unplaced["build"] and unplaced["build"] in ran.err
    assert ran.json["rejected"][0]["config_digest"] == local


@pytest.fixture
def kustomize(pick, tmp_path):
    def write(text=DEPLOYMENT, nodes=None, **flags):
        (tmp_path / "app.yaml").write_text(text)
        nodes = nodes or [node("a100", A100, NEW), node("h100", H100, NEW)]
        return pick(*nodes, format="kustomize", manifest=tmp_path / "app.yaml", **flags)

    image([80]), image([90])
    return write


def test_a_second_run_replaces_only_its_own_files(kustomize, tmp_path):
    out = tmp_path / "out"
    kustomize(out=out)
    (out / "notes.txt").write_text("mine")
    kustomize(out=out, nodes=[node("h100", H100, NEW)])
    assert {path.name for path in out.iterdir()} == {
        "base",
        "sm90",
        "kustomization.yaml",
        "notes.txt",
    }
    (out / "kustomization.yaml").write_text("resources: [mine.yaml]")
    with pytest.raises(api.InputError, match="did not write"):
        kustomize(out=out)
    assert not (out / "sm80").exists() and "mine" in (out / "kustomization.yaml").read_text()


@pytest.mark.parametrize("line", ["nodeName: h100", f"nodeSelector: {{{MAJOR}: '9', zone: a}}"])
def test_no_overlay_is_made_for_nodes_that_the_user_rules_out(kustomize, line):
    text = kustomize(f"{DEPLOYMENT}      {line}\n").text
    assert "sm90/kustomization.yaml" in text and "sm80" not in text


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("kind: Service", {}, "has no Deployment"),
        ("a: {{ .Values.b }}\n  c", {}, "is not YAML"),
        ("kind: Job\nspec: {}", {}, "lacks the key 'spec.template.spec'"),
        ("kind: Job\nspec: [1]", {}, "not a valid manifest"),
        (DEPLOYMENT.replace("nvidia.com/gpu", "cpu"), {}, "No container"),
        (DEPLOYMENT, {"container": "mian"}, "no container 'mian'"),
        (f"{DEPLOYMENT}---\n{DEPLOYMENT}", {}, "several objects"),
        (DEPLOYMENT + DEPLOYMENT.splitlines()[-1].replace("app", "b"), {}, "different images"),
        (f"{DEPLOYMENT}      nodeName: elsewhere", {}, "allows no node"),
        (DEPLOYMENT.replace("Deployment", "Job").replace("app}", "a" * 60 + "}"), {}, "too long"),
    ],
)
def test_a_bad_manifest(kustomize, text, flags, words):
    with pytest.raises(api.InputError, match=words):
        kustomize(text, **flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"gpu": "A100"}, "both say"),
        ({"format": "yaml"}, "there is no 'yaml'"),
        ({"format": "kustomize"}, "patches a Deployment"),
        ({"out": "folder"}, "are for Kustomize"),
    ],
)
def test_flags_that_do_not_go_together(pick, flags, words):
    with pytest.raises(api.InputError, match=words):
        pick(node("h100", H100, NEW), **flags)


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (node("n", H100, NEW, {"pool": "{{ request }}"}), "allows no name or label"),
        ({"kind": "Pod", "metadata": {"name": "p"}}, "it has a Pod"),
    ],
)
def test_a_file_that_no_cluster_would_print(pick, item, words):
    with pytest.raises(api.InputError, match=words):
        pick(item)
