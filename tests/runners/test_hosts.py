"""A second Docker engine behind a real sshd, and the way across an air gap."""

import json
import os
import re
import subprocess
import venv
from pathlib import Path

import pytest

from imagesmith.engine.docker import buildkit_client
from imagesmith.engine.embedded import launcher
from tests.cli_runner import codes, imagesmith
from tests.engines import private_daemon
from tests.runners.conftest import free_port, program
from tests.runners.replay import suite_output
from tests.waiting import until

pytestmark = pytest.mark.engine


@pytest.fixture
def engine(docker):
    return docker


@pytest.fixture(scope="module")
def second(docker):
    with private_daemon() as address:
        yield address


def serve_ssh(forced, serve, tmp_path, monkeypatch):
    """Starts an sshd that runs this command, and returns its address."""
    port, key = free_port(), tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {key}",
        f"AuthorizedKeysFile {key}.pub",
    ]
    settings += ["StrictModes no", "PidFile none", "UsePAM yes", "PasswordAuthentication no"]
    settings += [f"ForceCommand {forced}"]
    (tmp_path / "sshd").write_text("\n".join(settings))
    serve(program("sshd"), "-D", "-e", "-f", tmp_path / "sshd")
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    (tmp_path / "bin").mkdir()
    flags = f"-F none -i {key} -o UserKnownHostsFile={tmp_path}/known -o BatchMode=yes"
    (tmp_path / "bin/ssh").write_text(f'#!/bin/sh\nexec {program("ssh")} {flags} "$@"\n')
    (tmp_path / "bin/ssh").chmod(0o755)
    (tmp_path / "bin/docker").symlink_to(buildkit_client())
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return f"ssh://root@127.0.0.1:{port}"


@pytest.fixture
def desk(second, serve, tmp_path, monkeypatch):
    """The address of a host whose `docker` is the second engine."""
    forced = f"{buildkit_client()} --host {second} system dial-stdio"
    address = serve_ssh(forced, serve, tmp_path, monkeypatch)
    until(lambda: not subprocess.run(["docker", "-H", address, "version"]).returncode)
    return address


def ran_the_suite(result):
    record = json.loads(Path(result["certificate"]).read_text())["record"]
    return record["complete"] and record["processes"][0]["versions"]["version"] == "2.11.0"


def test_a_host_over_ssh(desk, second, small, on, derive):
    image = derive(small, 'ENTRYPOINT ["sh", "-c", "echo hello; exec \\"$@\\"", "--"]')
    nobody = f"ssh://root@127.0.0.1:{free_port()}"
    flags = on(kind="engines", archs={"90": [nobody, desk], "80": nobody}, gpu_flags=[])
    here, lost = imagesmith("certify", image, "--arch", "90,80", *flags).json["results"]
    assert outcome(here) == ("error", "gpu-not-visible")
    assert outcome(lost) == ("error", "target-error")
    assert ran_the_suite(here) and here["ran_on"]["node"] == desk.rpartition("@")[2]

    result = imagesmith("certify", image, "--on", desk, "--json").result
    assert result["verdict"] == "error"
    assert "NVIDIA Container Toolkit is missing" in result["findings"][0]["message"]
    assert subprocess.check_output(["docker", "-H", second, "ps", "-aq"]) == b""


def outcome(result):
    return result["verdict"], *codes(result)


def export(small, tmp_path, *flags):
    ran = imagesmith("export", small, "--out", tmp_path / "usb é", "--json", *flags)
    return Path(ran.json["exported"][0]["script"])


def test_an_air_gap(second, embedded, small, tmp_path):
    script = export(small, tmp_path)
    places = {"DOCKER_HOST": second, "PATH": f"{launcher().parent}:{os.environ['PATH']}"}
    for runtime in ("docker", "podman"):
        subprocess.run(["bash", script], env=os.environ | places | {"RUNTIME": runtime}, check=True)
        ran = imagesmith("import", tmp_path, "--json")
        assert (ran.code, outcome(ran.result)) == (3, ("error", "gpu-not-visible")), ran.out
        assert ran_the_suite(ran.result)

    with script.with_name("image.tar").open("ab") as file:
        file.write(b"\0")
    assert subprocess.run(["bash", script]).returncode == 3
    damaged = imagesmith("import", tmp_path, "--json").result
    assert damaged["verdict"] == "error" and "damaged" in damaged["findings"][0]["message"]
    elsewhere = {"IMAGESMITH_HOME": str(tmp_path / "other")}
    assert (
        imagesmith("import", tmp_path, env=elsewhere).code == imagesmith("import", script).code == 2
    )


@pytest.mark.slow
def test_through_a_registry_as_the_workflow_does(docker, derive, small, staging, tmp_path):
    image = derive(small, 'LABEL imagesmith.cell=""', tag="imagesmith:exported")
    script = export(image, tmp_path, "--arch", 90, "--to", staging)
    subprocess.run(["bash", script], check=True)
    assert [path.name for path in sorted(script.parent.iterdir())] == [
        script.name,
        "result-sm90.log",
    ]

    # The same report from the node, with the lines of a suite that had an H100.
    path = script.with_name("result-sm90.log")
    token = re.search(rb'(\w{32}) \{"event": "hello"', path.read_bytes())[1]
    own = [line for line in path.read_bytes().splitlines(True) if not line.startswith(token)]
    path.write_bytes(b"".join(own) + suite_output("torch", token.decode()))
    subprocess.run([buildkit_client(), "rmi", "--force", docker.image(image).id], check=True)
    first, again = (imagesmith("import", path, "--json").result for _ in range(2))
    assert (first["verdict"], again["certificate"]) == ("certified", first["certificate"])
    assert docker.image(image).id == docker.image(first["certified_tags"][0]).id

    (tmp_path / "result-sm80.log").touch()
    ran = imagesmith("import", tmp_path, "--json")
    assert (ran.code, ran.result["verdict"]) == (2, "certified")

    assert imagesmith("withdraw", image, "--arch", 90).code == 0
    assert outcome(imagesmith("import", path, "--json").result) == ("error", "superseded")
    derive(small, 'ENTRYPOINT ["false"]', tag=image)
    assert outcome(imagesmith("import", path, "--json").result) == ("error", "wrong-digest")
    refused = imagesmith("export", image, "--out", tmp_path, "--to", staging, "--json")
    assert refused.json["error"]["code"] == "entrypoint-unknown"
    assert export(image, tmp_path, "--to", staging, "--entrypoint=skip") and not path.exists()


def test_an_environment_that_only_the_host_has(
    stand_ins, stand_in_watcher, serve, tmp_path, monkeypatch
):
    """Each login sees it through a mount of its own."""
    venv.create(tmp_path / "hidden/env", symlinks=True)
    (tmp_path / "there").mkdir()
    (tmp_path / "login").write_text(
        f"mount --bind {tmp_path}/hidden {tmp_path}/there && cd {tmp_path}\n"
        f'HOME=$PWD LD_LIBRARY_PATH={stand_ins} exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    address = serve_ssh(f"unshare --mount sh {tmp_path}/login", serve, tmp_path, monkeypatch)
    until(lambda: not subprocess.run(["ssh", address, "true"]).returncode)
    flags = ["--arch", 90, "--on", address, "--json", "--", stand_ins / "program", "add"]
    ran = imagesmith("certify", tmp_path / "there/env", *flags)
    assert ran.result["verdict"] == "certified" and "is copied from" in ran.err, ran.out
    assert not list((tmp_path / ".cache").iterdir())
    missing = imagesmith("certify", tmp_path / "there/none", *flags)
    assert missing.code == 3 and "can't cd" in missing.err
