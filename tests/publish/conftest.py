"""Tiny real images, with certificates from an H100 stored for them."""

import json
import os
import re
import shutil
import subprocess

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.engine.build_job import BuildJob
from imagesmith.model.cell import Axes
from imagesmith.model.labels import cell_labels
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import Registry
from imagesmith.publish import keys
from imagesmith.publish.evidence import certificate_type
from imagesmith.store.tags import build_tag
from tests.certify.records import store_record
from tests.cli_runner import imagesmith
from tests.registries import BASIC

LOCK = "torch==2.11.0+cu130 \\\n    --hash=sha256:" + "ab" * 32 + "\n"


@pytest.fixture(scope="session")
def cosigns(home):
    return [
        conda.install(f"cosign{n}", [f"cosign {n}.*"], Network.from_host()) / "bin/cosign"
        for n in (3, 2)
    ]


def verdict_in(finding):
    """Returns the verdict that a `not-certified` finding quotes."""
    return re.search(r"`([a-z-]+)`", finding["message"])[1]


class World:
    """A publisher's host, and one repository."""

    def __init__(self, engine, folder, host, cosigns):
        self.engine, self.folder, self._cosigns = engine, folder, cosigns
        self.use(host)
        self.key = keys.generate(keys.own_key(), b"")

    def use(self, host):
        self.repository = f"{host}/team/{os.urandom(4).hex()}"
        (self.folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": BASIC}}}))
        self.client = Registry(Reference.parse(self.repository), Network.from_host())

    def image(self, *records, version="2.11.0", archs=(90,), labels=None):
        """A new image under a cell's name, with each of `records` on each arch."""
        axes = Axes(
            (("torch", version),), "13.0", "9", "3.12", archs[0], archs if archs[1:] else ()
        )
        tag, context = build_tag("default", axes), self.folder / "context"
        labels = cell_labels("default", axes) | (labels or {})
        labels = " ".join(f'{k}="{v}"' for k, v in labels.items())
        context.mkdir(exist_ok=True)
        (context / "framework.txt").write_text(f"{LOCK}# {os.urandom(8).hex()}\n")
        (context / "Dockerfile").write_text(
            f"FROM scratch\nCOPY framework.txt /opt/locks/\nLABEL {labels}\n"
        )
        image = self.engine.built(BuildJob(context, tag, {}, offline=True), print)
        for arch in archs:
            for name in records:
                self.record(name, image, arch, version)
        return image

    def record(self, name, image, arch=90, version="2.11.0"):
        names = {"reference": image.tags[0], "cell": "its own", "matrix": "default"}
        return store_record(name, image.id, arch=arch, version=version, **names)[1]

    def run(self, command, *flags, **options):
        engine = [] if command in ("verify", "list", "report") else ["--engine", self.engine.name]
        return imagesmith(command, *engine, "--json", *flags, **options)

    def publish(self, *flags):
        return self.run("publish", "--to", self.repository, *flags)

    def elsewhere(self, command, *flags):
        """As somebody who has the public key, no record and no engine."""
        env = {"IMAGESMITH_HOME": str(self.folder / "elsewhere"), "DOCKER_HOST": "unix:///none"}
        return imagesmith(command, "--key", self.key, "--json", *flags, env=env)

    def verify(self, version, *flags):
        return self.elsewhere("verify", self.client.reference.at(version), *flags)

    def verdict_that_stops_pick(self, gpus):
        """Asserts that nothing fits, and returns the verdict that the one image is rejected for."""
        ran = self.run("pick", "--gpu", gpus, "--from", self.repository, "--explain")
        (rejected,) = ran.json["rejected"]
        (reason,) = rejected["reasons"]
        assert (ran.code, reason["code"]) == (1, "not-certified")
        return verdict_in(reason)

    def certified_tags(self):
        held = {tag: self.client.manifest(tag) for tag in self.client.tags() if "-sm" in tag}
        return {t: m.config_digest for t, m in held.items() if "artifactType" not in m.document}

    def cosign(self, reference, arch=90, kind=None, key=None):
        """Whether stock cosign accepts it: release 3 by the bundle, and 2 by the `.att` tag."""
        root = self.folder / "root.json"
        root.write_text('{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}')
        flags = ["--key", key or self.key, "--type", kind or certificate_type(arch), "--offline"]
        flags += ["--insecure-ignore-tlog=true", "--trusted-root", root, reference]
        runs = ([cosign, "verify-attestation", *flags] for cosign in self._cosigns)
        return [subprocess.run(words, capture_output=True).returncode == 0 for words in runs]


@pytest.fixture
def make_world(home, registry, cosigns, tmp_path, monkeypatch):
    def make(engine):
        shutil.rmtree(home / "state", ignore_errors=True)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        return World(engine, tmp_path, registry.host, cosigns)

    return make


@pytest.fixture
def world(make_world, docker):
    return make_world(docker)
