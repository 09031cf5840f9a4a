"""Kyverno's own CLI, on the policy and on images in a real registry."""

import json
import re
import subprocess

import pytest

from imagesmith import api
from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.publish import keys
from tests.cli_runner import codes, imagesmith

GPU = {"limits": {"nvidia.com/gpu": 1}}


@pytest.fixture(scope="session")
def kyverno(home):
    return conda.install("kyverno", ["kyverno-cli 1.17.*"], Network.from_host()) / "bin/kyverno"


def pod(name, image, resources=GPU, *others):
    containers = [
        {"name": "main", "image": image, **({"resources": resources} if resources else {})}
    ]
    containers += [{"name": "side", "image": each} for each in others]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": containers},
    }


def refused(kyverno, world, pods, *flags):
    """Names the pods that the policy does not admit."""
    (world.folder / "policy.yaml").write_text(imagesmith("policy", *flags).out)
    (world.folder / "pods.yaml").write_text("\n---\n".join(map(json.dumps, pods)))
    command = [kyverno, "apply", "policy.yaml", "--resource=pods.yaml", "--registry"]
    done = subprocess.run(
        [*command, "--policy-report", "--output-format=json"],
        cwd=world.folder,
        capture_output=True,
        text=True,
    )
    results = json.loads(re.search(r"^\{.*", done.stdout, re.MULTILINE)[0])["results"]
    assert {each["result"] for each in results} <= {"pass", "fail", "skip"}, done.stdout
    return {each["resources"][0]["name"] for each in results if each["result"] == "fail"}


@pytest.mark.engine
def test_only_a_certified_image_gets_a_gpu(kyverno, world, tmp_path):
    def published(**options):
        image = world.image("torch", **options)
        return world.publish(image.id).json["published"][0]["reference"]

    good, other, withdrawn = published(), published(archs=(80,)), published(version="2.10.0")
    assert world.run("withdraw", withdrawn).code == 0
    manifest = world.client.manifest(good.partition("@")[2])
    copy = type(manifest)(manifest.data + b" ", manifest.media_type)
    world.client.put_manifest("unsigned", copy)
    unsigned = f"{world.repository}@{copy.digest}"
    bad = [
        pod("unsigned", unsigned),
        pod("other-arch", other),
        pod("withdrawn", withdrawn),
        pod("slice", unsigned, {"requests": {"nvidia.com/mig-1g.5gb": 1}}),
    ]
    pods = [pod("good", good), pod("cpu", unsigned, None), pod("sidecar", good, GPU, unsigned)]
    pods.append(pod("limited", unsigned, {"limits": {"cpu": 1}, "requests": {}}))
    names = {each["metadata"]["name"] for each in bad}
    assert refused(kyverno, world, pods + bad, "--arch", "H100") == {"sidecar", *names}
    stranger = keys.generate(tmp_path / "stranger.key", b"")
    either = ["--key", stranger, "--key", world.key]
    assert refused(kyverno, world, pods, "--arch=H100@580", "--allow", unsigned, *either) == set()
    for flags in (["--arch=H100@535"], ["--arch=80,90"], ["--arch=90", "--key", stranger]):
        assert refused(kyverno, world, pods[:2], *flags) == {"good"}
    too_old = world.verify(manifest.digest, "--arch=H100@535")
    assert (too_old.code, codes(too_old.json)) == (1, ["driver-too-old"])
    found = world.elsewhere("diff", f"docker://{good}", f"docker://{good}", "--engine=auto").json
    assert found["tested_on"] == ["90"]


@pytest.mark.parametrize(
    "flags",
    [{"arch": None}, {"allow": "{{ request }}"}, {"allow": "*"}, {"name": "A: b"}, {"key": "none"}],
)
def test_bad_input(flags, tmp_path):
    with pytest.raises(api.InputError):
        api.policy(**{"arch": 80, "key": keys.generate(tmp_path / "a.key", b"")} | flags)
