"""Kyverno's own CLI, on the policy and on images in a real registry."""

import pytest

from imagesmith import api
from imagesmith.publish import keys
from tests.cli_runner import codes
from tests.publish.kyverno import GPU, KINDS, pod, refused


@pytest.mark.engine
@pytest.mark.parametrize("kind", [f"--kind={kind}" for kind in KINDS])
def test_only_a_certified_image_gets_a_gpu(kind, world, tmp_path):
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
    assert refused(world, pods + bad, kind, "--arch", "H100") == {"sidecar", *names}
    assert refused(world, bad[:2], kind, "--arch=H100", "--namespace=default") == {
        "unsigned",
        "other-arch",
    }
    stranger = keys.generate(tmp_path / "stranger.key", b"")
    either = ["--key", stranger, "--key", world.key]
    assert refused(world, pods, kind, "--arch=H100@580", "--allow", unsigned, *either) == set()
    for flags in (
        ["--arch=H100", "--driver=535"],
        ["--arch=80,90"],
        ["--arch=90", "--key", stranger],
    ):
        assert refused(world, pods[:2], kind, *flags) == {"good"}
    too_old = world.verify(manifest.digest, "--arch=H100@535")
    assert (too_old.code, codes(too_old.json)) == (1, ["driver-too-old"])
    found = world.elsewhere("diff", f"docker://{good}", f"docker://{good}", "--engine=auto").json
    assert found["tested_on"] == ["90"]


@pytest.mark.parametrize(
    "flags",
    [
        {"arch": None},
        {"allow": "{{ request }}"},
        {"allow": "*"},
        {"name": "A: b"},
        {"key": "none"},
        {"kind": "Policy"},
    ],
)
def test_bad_input(flags, tmp_path):
    with pytest.raises(api.InputError):
        api.policy(**{"arch": 80, "key": keys.generate(tmp_path / "a.key", b"")} | flags)
