"""From a certificate to somebody else's pull, and everything that is refused on the way."""

import base64
import json
import os
import shutil
import subprocess

import pytest

from imagesmith.engine.registry_access import pull_from
from imagesmith.publish import keys
from imagesmith.publish.attachments import Attachments
from imagesmith.publish.envelope import Statement, sign_envelope, verify_envelope
from imagesmith.publish.evidence import SBOM_TYPE, certificate_type
from tests.cli_runner import codes, imagesmith
from tests.engines import PODMAN_IS_SLOW
from tests.index import tls_context
from tests.publish.conftest import verdict_in
from tests.registries import LOGIN, Front

pytestmark = pytest.mark.engine

CELL, FAMILY = "default-torch2.11.0-cuda13.0-cudnn9-py3.12", "default-torch-sm90"


def attachments(world, tag=FAMILY):
    return Attachments(world.client, world.client.manifest(tag))


def test_publish_verify_pick_and_pull(make_world, engine):
    world = make_world(engine)
    image = world.image("torch")
    planned = world.publish("--dry-run").json["published"][0]
    assert (len(planned["steps"]), world.client.tags()) == (6, [])

    (done,) = world.publish().json["published"]
    assert done["steps"] == planned["steps"]
    assert done["tags"] == [f"{CELL}-sm90-{image.id[7:19]}", f"{CELL}-sm90", FAMILY]
    assert world.certified_tags() == dict.fromkeys(done["tags"], image.id)
    assert world.publish().json["published"] == [{**done, "steps": []}]

    verified = world.verify(FAMILY, "--arch", "H100")
    assert (verified.code, verified.json["reference"]) == (0, done["reference"])
    assert verified.json["certificates"][0]["driver"] == "580.178.04"
    assert codes(world.verify(FAMILY, "--arch", 80).json) == ["wrong-arch"]
    assert (
        world.cosign(done["reference"])
        == world.cosign(done["reference"], kind="cyclonedx")
        == [True, True]
    )
    assert world.cosign(done["reference"], arch=80) == [False, False]
    statements = [
        verify_envelope(e, [keys.read_public(str(world.key))])
        for e in attachments(world).layouts()["att"]
    ]
    (sbom,) = (
        statement.predicate for statement in statements if statement.predicate_type == SBOM_TYPE
    )
    assert [part["purl"] for part in sbom["components"]] == ["pkg:pypi/torch@2.11.0%2Bcu130"]

    picked = world.elsewhere("pick", "--gpu", "H100", "--from", world.repository)
    assert picked.json["reference"] == done["reference"]
    subprocess.run([engine.program(), "rmi", "--force", image.id], check=True)
    assert world.run("pick", "--gpu", "H100").json["reference"] == done["reference"]
    assert (
        pull_from(engine, done["reference"], image.id, world.client.transport.network).id
        == image.id
    )


def test_only_the_very_image_that_was_certified(world):
    def refusal(*flags):
        ran = world.publish(*flags)
        assert (ran.code, ran.json["published"], world.client.tags()) == (1, [], [])
        return ran.json["refused"][0]["findings"][0]["message"]

    for name, verdict in [
        ("torch-other-arch", "inspected"),
        ("crash", "failed"),
        ("ptx-only", "jit-only"),
    ]:
        world.image(name)
        assert f"It is `{verdict}`" in refusal()
    world.image("torch", "wrong-topk")
    assert "It is `failed`" in refusal()
    tested = world.image("torch")
    rebuilt = world.image()
    assert "rebuilt or retagged" in refusal()
    assert "not been tested on sm_80" in refusal(tested.id, "--arch", 80)

    edited = world.record("wrong-topk", rebuilt)
    edited.write_text(edited.read_text().replace('"verdict": "failed"', '"verdict": "certified"'))
    assert f"{edited} is damaged" in refusal()
    edited = edited.rename(edited.with_name(edited.name.replace("-failed", "-certified")))
    assert "gives `failed` today" in refusal()
    shutil.copy(world.record("torch", tested), edited)
    assert f"{edited} is damaged" in refusal()


def test_what_verify_pick_and_cosign_refuse(world):
    world.image("torch", version="2.10.0")
    world.image("torch")
    new, old = (each["reference"] for each in world.publish().json["published"])
    client, key = world.client, keys.read_private(str(keys.own_key()), bytes)
    good, older = (client.manifest(pinned.partition("@")[2]) for pinned in (new, old))
    (envelope,) = (e for e in attachments(world).layouts()["att"] if len(e["payload"]) > 9999)

    stranger = keys.generate(world.folder / "stranger.key", b"")
    assert codes(imagesmith("verify", new, "--key", stranger, "--json").json) == ["bad-signature"]
    assert world.cosign(new, key=stranger) == [False, False]

    client.put_manifest(f"{CELL}-sm90", older)
    assert codes(world.verify(f"{CELL}-sm90").json) == ["wrong-tag"]

    def swapped_in(attach):
        """An untested image under the certified tags, with whatever `attach` gives it."""
        image = world.image()
        target = f"{world.repository}:mine"
        world.engine.tag(image.id, target)
        subprocess.run([world.engine.program(), "push", "-q", target], check=True)
        manifest = client.manifest("mine")
        for tag in (FAMILY, f"{CELL}-sm90-{good.config_digest[7:19]}"):
            client.put_manifest(tag, manifest)
        if forged := attach(manifest):
            Attachments(client, manifest).attach({certificate_type(90): forged}, "hint")
        picked = world.elsewhere("pick", "--gpu", 90, "--from", world.repository)
        assert picked.json["reference"] == old
        return codes(world.verify(FAMILY).json), world.cosign(f"{world.repository}:{FAMILY}")

    def edited(manifest):
        text = base64.b64decode(envelope["payload"]).decode()
        text = text.replace(good.digest[7:], manifest.digest[7:]).replace(
            good.config_digest, manifest.config_digest
        )
        return {**envelope, "payload": base64.b64encode(text.encode()).decode()}

    def signed_failure(manifest):
        fields = json.loads(base64.b64decode(edited(manifest)["payload"]))["predicate"]
        return sign_envelope(
            "x",
            Statement((manifest.digest,), certificate_type(90), {**fields, "verdict": "failed"}),
            key,
        )

    assert swapped_in(lambda _: None) == (["no-certificate"], [False, False])
    assert swapped_in(lambda _: envelope) == (["wrong-digest"], [False, False])
    assert swapped_in(edited) == (["bad-signature"], [False, False])
    assert swapped_in(signed_failure)[0] == ["not-certified"]
    assert codes(world.publish(good.config_digest).json["refused"][0]) == ["wrong-digest"]


def test_a_moving_tag_follows_the_newest_release_and_falls_back_on_withdrawal(world):
    new = world.image("torch", archs=(89, 90))
    (_, published) = world.publish().json["published"][::-1]
    old = world.image("torch", version="2.10.0")
    assert world.publish(old.id).code == 0
    assert world.certified_tags()[FAMILY] == new.id
    pinned = published["reference"]
    assert (world.cosign(pinned, 89), world.cosign(pinned, 90)) == ([True, True], [True, True])

    assert world.run("withdraw", f"{world.repository}:{FAMILY}").code == 2
    before = world.certified_tags()
    assert world.run("withdraw", pinned, "--arch", 90, "--dry-run").json["steps"]
    assert world.certified_tags() == before
    for _ in range(2):
        assert world.run("withdraw", f"{world.repository}:{CELL}-sm90-{new.id[7:19]}").code == 0
    left = {tag: held for tag, held in world.certified_tags().items() if "sm90" in tag}
    assert set(left.values()) == {old.id} and FAMILY in left
    assert (world.cosign(pinned, 89), world.cosign(pinned, 90)) == ([True, True], [False, False])
    assert codes(world.elsewhere("verify", pinned, "--arch", 90).json) == ["wrong-arch"]
    ran = world.publish(new.id, "--arch", 90)
    assert (ran.code, verdict_in(ran.json["refused"][0]["findings"][0])) == (1, "withdrawn")
    assert world.run("pick", "--gpu", 90).json["certificates"][0]["config_digest"] == old.id

    assert world.run("withdraw", new.id[7:19], "--reason", "wrong gradients").code == 0
    assert codes(world.elsewhere("verify", pinned).json) == ["no-certificate"]
    assert Attachments(world.client, world.client.manifest(pinned.partition("@")[2])).layouts() == {
        "bundle": [],
        "att": [],
    }
    assert "withdrawn" in [image["verdict"] for image in world.run("list").json["images"]]


def test_somebody_else_can_withdraw_it_with_the_right_key(world):
    image = world.image("torch")
    pinned = world.publish().json["published"][0]["reference"]
    assert world.elsewhere("withdraw", pinned).code == 0
    assert world.certified_tags() == {} and world.engine.image(image.id)
    assert world.verdict_that_stops_pick(90) == "withdrawn"


def test_a_later_failure_here_outweighs_a_registrys_certificate(world):
    image = world.image("torch")
    world.publish()
    world.record("jit-at-import", image)
    assert world.run("pick", "--gpu", 90, "--from", world.repository).code == 0
    world.record("crash", image)
    assert world.verdict_that_stops_pick(90) == "failed"
    world.record("torch", image)
    assert world.publish().json["published"][0]["steps"] == ["attach the certificate for sm_90"]
    assert [len(layout) for layout in attachments(world).layouts().values()] == [2, 2]


@PODMAN_IS_SLOW
def test_tls_tokens_referrers_pages_retries_and_a_credential_helper(
    make_world, engine, registry, monkeypatch
):
    world = make_world(engine)
    folder, seen = world.folder, set()

    def busy_at_first(method, path):
        is_new = (method, path) not in seen and "/manifests/" in path and "uploaded" not in path
        seen.add((method, path))
        return is_new and {"PUT": 503, "GET": 429, "HEAD": 429}.get(method)

    with Front(registry, modern=True, tls=tls_context(folder)) as front:
        world.image("torch", archs=(89, 90))
        world.use(front.host)
        assert "IMAGESMITH_CA_BUNDLE" in world.publish().json["refused"][0]["findings"][0]["remedy"]
        for name in ("IMAGESMITH_CA_BUNDLE", "SSL_CERT_FILE"):
            monkeypatch.setenv(name, str(folder / "ca.pem"))
        world.use(front.host)
        answer = json.dumps({"Username": LOGIN[0], "Secret": LOGIN[1]})
        (folder / "docker-credential-test").write_text(f"#!/bin/sh\necho '{answer}'")
        (folder / "docker-credential-test").chmod(0o755)
        (folder / "config.json").write_text(json.dumps({"credHelpers": {front.host: "test"}}))
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        front.before = busy_at_first
        ran = world.publish()
        assert ran.code == 0 and LOGIN[1] not in ran.out + ran.err, ran.out
        front.before = lambda method, path: None
        pinned = ran.json["published"][0]["reference"]
        assert not any(
            tag == pinned.partition("@")[2].replace(":", "-") for tag in world.client.tags()
        )
        assert len(front.referrers) == 3 and world.cosign(pinned) == [True, True]
        assert (
            world.elsewhere("pick", "--gpu", "89,90", "--from", world.repository).json["reference"]
            == pinned
        )

        front.before = lambda method, path: method == "DELETE" and 405
        stuck = world.run("withdraw", pinned)
        assert (stuck.code, world.certified_tags()) == (3, {})
        front.before = lambda method, path: None
        assert world.run("withdraw", pinned).code == 0
        assert (front.referrers, world.cosign(pinned)) == ({}, [False, False])


def test_withdrawal_where_nothing_can_be_deleted(world, registry):
    with Front(registry) as front:
        front.before = lambda method, path: method == "DELETE" and 405
        world.use(front.host)
        image = world.image("torch")
        pinned = world.publish().json["published"][0]["reference"]
        assert world.run("withdraw", pinned).code == 0
        gone = world.verify(FAMILY)
        assert (gone.code, codes(gone.json)) == (1, ["no-certificate"])
        assert world.cosign(pinned) == [False, False]
        world.record("torch", image)
        assert (world.publish().code, world.verify(FAMILY).code) == (0, 0)


def test_keys_go_both_ways_with_cosign(world, cosigns, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "pass é")
    subprocess.run([cosigns[0], "generate-key-pair"], cwd=world.folder, check=True)
    world.image("torch")
    pinned = world.publish("--key", world.folder / "cosign.key").json["published"][0]["reference"]
    assert world.cosign(pinned, key=world.folder / "cosign.pub") == [True, True]

    made = imagesmith("keygen", "--out", world.folder / "team", "--json").json
    derived = subprocess.check_output([cosigns[0], "public-key", "--key", made["key"]], text=True)
    assert derived == (world.folder / "team.pub").read_text()
    assert (world.folder / "team.key").stat().st_mode & 0o777 == 0o600
    assert imagesmith("keygen", "--out", world.folder / "team").code == 2
    (world.folder / "linked.pub").symlink_to("unmounted/team.pub")
    assert imagesmith("keygen", "--out", world.folder / "linked").code == 2
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    assert "missing or wrong" in world.publish("--key", made["key"]).json["error"]["message"]
