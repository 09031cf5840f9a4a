"""A program must see the same sandbox, whichever way its container was made."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.config import targets
from imagesmith.engine.docker import buildkit_client
from imagesmith.gpu.access import NO_GPU
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.verdict import Policy
from imagesmith.runners.docker_hosts import Engines
from imagesmith.runners.job import sandbox_for
from imagesmith.runners.suite_files import in_home
from tests.engines import PYTHON_BASE
from tests.runners.nodes import Node
from tests.runners.tickets import TICKET
from tests.waiting import until

pytestmark = pytest.mark.engine

PROBE = b"""#!/usr/bin/python3
import json, os, socket
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
shm = os.statvfs("/dev/shm")
folders = ("/imagesmith-scratch", "/data", "/tmp/app")
print("\\nseen", json.dumps({
    "capabilities": int(status["CapEff"], 16),
    "no_new_privileges": int(status["NoNewPrivs"]),
    "routes": [line for line in open("/proc/net/route").readlines()[1:] if line[:2] != "lo"],
    "user": os.getuid(),
    "groups": sorted({os.getgid(), *os.getgroups()}),
    "folder": os.getcwd(),
    "proxies": {name: value for name, value in os.environ.items() if "proxy" in name.lower()},
    "shared_memory": shm.f_blocks * shm.f_frsize,
    "writable": [path for path in folders if os.access(path, os.W_OK)],
    "files": [path for path in ("/data/file", "/root/file") if os.path.exists(path)],
    "library_path": os.environ.get("LD_LIBRARY_PATH"),
}))
"""
EXPECTED = {
    "capabilities": 0,
    "no_new_privileges": 1,
    "routes": [],
    "user": 4321,
    "groups": [4321],
    "folder": "/tmp/app",
    "proxies": {"no_proxy": "of-the-image"},
    "shared_memory": 2 << 30,
    "writable": ["/imagesmith-scratch", "/tmp/app"],
    "files": ["/data/file", "/root/file"],
    "library_path": None,
}


def seen_in(output):
    match = re.search(rb"(?m)^seen (.*)$", output)
    assert match, output.decode()
    return json.loads(match[1])


@pytest.fixture
def ticket(engine, derive, tmp_path, monkeypatch):
    """A job with a mount at an awkward path, on a host whose clients have proxies to hand out."""
    lines = ["RUN mkdir -m 777 /tmp/app && chmod 755 /root && touch /root/file", "WORKDIR /tmp/app"]
    lines += ["USER 4321:4321", "ENV no_proxy=of-the-image", 'ENTRYPOINT ["false"]']
    image = engine.image(derive(PYTHON_BASE, *lines))
    data = tmp_path / 'a,b:c "d"'
    data.mkdir()
    data.chmod(0o777)
    (data / "file").touch()

    proxies = {"default": {"httpProxy": "of-the-config", "noProxy": "of-the-config"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("ftp_proxy", "of-the-host")
    monkeypatch.setenv("PATH", f"{Path(buildkit_client()).parent}:{os.environ['PATH']}")
    settings = {
        "pinned": None,
        "image_id": image.id,
        "entrypoint": "skipped",
        "mounts": {"/data": str(data)},
        "image_env": {"no_proxy": image.env["no_proxy"]},
        "working_dir": image.working_dir,
    }
    return TICKET.model_copy(update=settings)


def test_here_and_on_a_node(engine, ticket, tmp_path, monkeypatch):
    sandbox = replace(sandbox_for(ticket, NO_GPU), files=in_home({"start": PROBE}))
    assert seen_in("".join(engine.output_of(sandbox)).encode()) == EXPECTED

    # The node offers a way to pass its GPU through, which the engine then refuses.
    node = Node(tmp_path / "node")
    node.add_gpu()
    node.add_program("nvidia-container-runtime-hook", "exit 1")
    (node.folder / "spec.json").write_text('{"kind": "nvidia.com/gpu"}')
    monkeypatch.setattr("imagesmith.gpu.access.CDI_FOLDERS", (node.folder,))
    runtime, refused = ("docker", "gpus") if engine.name == "docker" else ("podman", "cdi")
    (node.folder / runtime).symlink_to(engine.program())
    report = node.run(ticket, runtime, PROBE)
    assert seen_in(report.output) == EXPECTED
    assert report.facts["access"] == "direct" and "device" in report.facts[f"refused_{refused}"]


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
@pytest.mark.parametrize("is_restricted", [False, True])
def test_on_another_engine(engine, ticket, is_restricted):
    expected = EXPECTED
    if is_restricted:
        ticket.policy = Policy(user="77:88", read_only=True)
        expected = EXPECTED | {"user": 77, "groups": [88], "writable": ["/imagesmith-scratch"]}
    ticket.host = os.environ["DOCKER_HOST"]
    settings = {"kind": "engines", "archs": {"90": ticket.host}, "gpu_flags": []}
    backend = Engines(targets.Engines.model_validate(settings), engine)
    try:
        backend.submit(ticket, engine.image(ticket.image_id), {"start": PROBE}, print)
        until(lambda: backend.states([ticket])[ticket.name].phase == "ended")
        seen = seen_in(backend.report(ticket).output)
    finally:
        backend.remove(ticket)
    # Docker's client can only empty a variable that it has itself.
    seen["proxies"] = {name: value for name, value in seen["proxies"].items() if value}
    assert seen == expected


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_in_apptainer(engine, ticket, tmp_path):
    prefix = conda.install("apptainer", ["apptainer"], Network.from_host())
    node = Node(tmp_path / "node")
    node.add_gpu(driver="580.1")
    ticket.compat_driver = CompatDriver("590.44.01", (580,))
    with (node.folder / "image.tar").open("wb") as file:
        file.writelines(engine.save(ticket.image_id))
    folders = dict.fromkeys(("APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR"), str(tmp_path))
    path = f"{prefix}/bin:{node.env['PATH']}"
    seen = seen_in(node.run(ticket, "apptainer", PROBE, PATH=path, **folders).output)
    assert seen["shared_memory"] >= EXPECTED["shared_memory"]
    # It runs the image as the user who calls it.
    differences = {key: seen[key] for key in ("user", "groups", "shared_memory")}
    # The image's own libcuda comes before the folder in which Apptainer has the host's driver.
    differences["library_path"] = "/usr/local/cuda/compat:/.singularity.d/libs"
    assert seen == EXPECTED | differences
