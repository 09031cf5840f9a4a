"""Runs Kyverno's own CLI on a policy, against a real registry."""

import base64
import hashlib
import json
import os
import re
import subprocess

import yaml
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from imagesmith._util import conda
from imagesmith._util.network import Network
from tests.cli_runner import imagesmith

GPU = {"limits": {"nvidia.com/gpu": 1}}
KINDS = ("ClusterPolicy", "ImageValidatingPolicy")


def pod(name, image, resources=GPU, *others, **spec):
    containers = [
        {"name": "main", "image": image, **({"resources": resources} if resources else {})}
    ]
    containers += [{"name": "side", "image": each} for each in others]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": containers, **spec},
    }


def refused(world, pods, *flags):
    """Names the pods that the policy does not admit."""
    kyverno = conda.install("kyverno", ["kyverno-cli 1.17.*"], Network.from_host()) / "bin/kyverno"
    policy = yaml.safe_load(text := imagesmith("policy", *flags).out)
    if policy["kind"] == "ImageValidatingPolicy":
        _give_it_a_local_sigstore(policy, world.folder / "tuf")
        policy["spec"]["credentials"] = {"providers": ["default"]}  # 1.19 has them without this
        text = json.dumps(policy)
    (world.folder / "policy.yaml").write_text(text)
    (world.folder / "pods.yaml").write_text("\n---\n".join(map(json.dumps, pods)))
    command = [kyverno, "apply", "policy.yaml", "--resource=pods.yaml", "--registry"]
    done = subprocess.run(
        [*command, "--policy-report", "--output-format=json"],
        cwd=world.folder,
        env=os.environ | {"SIGSTORE_NO_CACHE": "1", "TUF_ROOT": str(world.folder / "tuf-cache")},
        capture_output=True,
        text=True,
    )
    report = re.search(r"^\{.*", done.stdout, re.MULTILINE)
    assert report, done.stdout + done.stderr
    results = json.loads(report[0])["results"]
    errors = {each["message"] for each in results if each["result"] not in ("pass", "fail", "skip")}
    assert not errors, errors
    return {each["resources"][0]["name"] for each in results if each["result"] == "fail"}


def _give_it_a_local_sigstore(policy, folder):
    """Before 1.19, this kind of policy first reads Sigstore's TUF repository, even for a key."""
    root = _empty_tuf_repository(folder)
    for attestor in policy["spec"]["attestors"]:
        cosign = attestor["cosign"]
        unused_key = cosign["key"]["data"]
        cosign["tuf"] = {
            "mirror": folder.as_uri(),
            "root": {"data": base64.b64encode(root).decode()},
        }
        cosign["ctlog"] |= {"url": "http://127.0.0.1:1"}
        cosign["ctlog"] |= {"rekorPubKey": unused_key, "ctLogPubKey": unused_key}


def _empty_tuf_repository(folder):
    """Writes a signed TUF repository with no targets, and returns its root."""
    key = Ed25519PrivateKey.generate()
    public = {"keytype": "ed25519", "scheme": "ed25519"}
    public["keyval"] = {"public": key.public_key().public_bytes_raw().hex()}
    key_id = hashlib.sha256(_canonical(public)).hexdigest()
    names = ("root", "targets", "snapshot", "timestamp")
    roles = {name: {"keyids": [key_id], "threshold": 1} for name in names}
    contents = {
        "root": {"keys": {key_id: public}, "roles": roles, "consistent_snapshot": False},
        "targets": {"targets": {}},
        "snapshot": {"meta": {"targets.json": {"version": 1}}},
        "timestamp": {"meta": {"snapshot.json": {"version": 1}}},
    }
    (folder / "targets").mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        signed = {"_type": name, "spec_version": "1.0", "version": 1, **content}
        signed["expires"] = "2999-01-01T00:00:00Z"
        signature = {"keyid": key_id, "sig": key.sign(_canonical(signed)).hex()}
        (folder / f"{name}.json").write_bytes(
            _canonical({"signed": signed, "signatures": [signature]})
        )
    return (folder / "root.json").read_bytes()


def _canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
