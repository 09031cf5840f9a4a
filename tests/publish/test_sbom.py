"""The SBOM, and the commands of the guide that hand it to a vulnerability scanner."""

import json
import os
import subprocess

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.config.matrix_file import load_matrix
from imagesmith.publish.sbom import _sbom_from_lock_files
from tests.docs.test_manual import ROOT, blocks
from tests.publish.conftest import LOCK

GUIDE, SERVICE = ROOT / "docs/how-to/make-a-release.md", ROOT / "examples/service"
STATUS = """Package: libssl3
Status: install ok installed
Architecture: amd64
Source: openssl (1:3.0.9-1)
Version: 3.0.9-1+b1
Description: a library
 Package: no field

Package: removed
Status: deinstall ok config-files
Version: 1
"""


def test_a_system_package_names_its_distribution_and_its_source():
    """Without either, Grype 0.110 finds none of its vulnerabilities."""
    files = {
        "/opt/locks/framework.txt": LOCK.encode(),
        "/var/lib/dpkg/status": STATUS.encode(),
        "/usr/lib/os-release": b'VERSION_ID="12"\nID=debian\n',
    }
    sbom = _sbom_from_lock_files("app", files, {"org.opencontainers.image.version": "1.0"})
    assert sbom["metadata"]["component"]["version"] == "1.0"
    assert [component["bom-ref"] for component in sbom["components"]] == [
        "os:debian@12",
        "pkg:deb/debian/libssl3@3.0.9-1%2Bb1"
        "?arch=amd64&distro=debian-12&upstream=openssl%401%3A3.0.9-1",
        "pkg:pypi/torch@2.11.0%2Bcu130",
    ]


def test_the_guide_shows_the_matrix_of_the_example(matrix):
    (keys,) = blocks(GUIDE, "yaml")
    assert load_matrix(matrix(keys)) == load_matrix(SERVICE / "imagesmith.yaml")


@pytest.mark.tools
def test_the_workflow_passes_actionlint():
    actionlint = conda.install("actionlint", ["actionlint"], Network.from_host()) / "bin/actionlint"
    subprocess.run([actionlint, SERVICE / "release-workflow.yaml"], check=True)


@pytest.mark.engine
@pytest.mark.slow
def test_the_commands_of_the_guide_fetch_the_sbom(world, cosigns, tmp_path):
    world.image("torch")
    assert world.publish("--tag", "0.1.0-sm90").code == 0
    script = blocks(GUIDE, "sh")[-1].partition("grype ")[0]
    script = script.replace("registry.example.com/similar", world.repository)
    script = script.replace("team.pub", str(world.key))
    jq = conda.install("jq", ["jq"], Network.from_host()) / "bin"
    for cosign in cosigns:
        env = os.environ | {"PATH": f"{cosign.parent}:{jq}:{os.environ['PATH']}"}
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=env, check=True)
        sbom = json.loads((tmp_path / "sbom.json").read_text())
        assert [component["name"] for component in sbom["components"]] == ["torch"]
