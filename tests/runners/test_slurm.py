"""A real Slurm with made-up GPUs, which runs the real suite in real containers."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import venv
from pathlib import Path

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network
from tests.builder.test_build import TORCH
from tests.cli_runner import codes, command, imagesmith, in_new_python
from tests.runners.conftest import free_port, program
from tests.waiting import until

pytestmark = pytest.mark.engine

CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000 \
    Features=h100 Gres=gpu:h100:2
PartitionName=cert Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def ask(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.split()


def states():
    return ask("squeue", "-h", "--states=all", "-o%i=%T")


@pytest.fixture(scope="module")
def slurm(serve):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        (folder := Path(name)).chmod(0o755)
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (folder / "slurm.conf").write_text(CONF.format(host=host, ports=ports, folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu Type=h100 File={folder}/gpu[0-1]\n")
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        munged = program("munged")
        for number in range(2):
            os.mknod(folder / f"gpu{number}", 0o20666, os.makedev(1, 3 + 2 * number))
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        files = {"key-file": "key", "socket": "munge.sock", "pid-file": "pid", "seed-file": "seed"}
        serve(
            munged, "-F", "--force", *(f"--{flag}={folder}/{file}" for flag, file in files.items())
        )
        until((folder / "munge.sock").exists)
        serve(program("slurmctld"), "-D")
        serve(program("slurmd"), "-D", "-N", "n1")
        until(lambda: "idle" in ask("sinfo", "-h", "-o%T"))
        yield


@pytest.fixture
def cluster(slurm, docker, staging, on, tmp_path):
    def flags(runtime="docker", setup="", **settings):
        known = " ".join(f"{name}={os.environ[name]}" for name in ("DOCKER_HOST", "DOCKER_CONFIG"))
        return on(
            kind="slurm",
            registry=staging,
            runtime=runtime,
            folder=str(tmp_path / "shared $(touch x) é%j"),
            setup=f"export {known}\n{setup}",
            **{"archs": {"90": {"constraint": "h100", "gres": "gpu:h100:1"}}, **settings},
        )

    return flags


def test_the_suite_runs_and_each_cell_gets_its_own_answer(cluster, docker, index, matrix, tmp_path):
    archs = {
        "90": {"constraint": "h100", "gres": "gpu:h100:1"},
        "80": {"constraint": "a100"},
        "86": {"partition": "closed"},
    }
    flags = cluster(archs=archs, deadline="4s")
    ran = imagesmith("build", "--matrix", matrix(TORCH), "--arch", "90,80,86,89", *flags)
    results = ran.json["results"]
    assert (ran.code, {result["verdict"] for result in results}) == (3, {"error"})
    expected = ["gpu-not-visible", "no-such-node", "deadline", "no-such-node"]
    assert [codes(result)[0] for result in results] == expected, ran.out
    assert "needed an sm_90 GPU, and it saw none (libcuda" in results[0]["findings"][0]["message"]
    record = json.loads(Path(results[0]["certificate"]).read_text())["record"]
    assert record["complete"] and record["processes"][0]["versions"]["version"] == "2.11.0"
    assert "pending PartitionDown" in ran.err
    assert not ask("squeue", "-h") and not docker._api.containers(all=True)
    assert not list(tmp_path.rglob("*.out"))


@pytest.mark.slow
def test_apptainer_runs_it_and_its_file_is_recorded(cluster, small, tmp_path):
    prefix = conda.install("apptainer", ["apptainer"], Network.from_host())
    setup = f"export PATH={prefix}/bin:$PATH APPTAINER_CACHEDIR={tmp_path}"
    setup += f" APPTAINER_CONFIGDIR={tmp_path} APPTAINER_AUTH_FILE=$DOCKER_CONFIG/config.json"
    result = imagesmith("certify", small, *cluster("apptainer", setup)).result
    assert (result["verdict"], codes(result)) == ("error", ["gpu-not-visible"]), result
    assert re.fullmatch("sha256:[0-9a-f]{64}", result["ran_on"]["converted"])
    record = json.loads(Path(result["certificate"]).read_text())["record"]
    assert record["processes"][0]["versions"]["version"] == "2.11.0"


def started(*words):
    before = len(states())
    process = subprocess.Popen(command(*words), stdout=subprocess.PIPE)
    until(lambda: len(states()) > before and "RUNNING" in ask("squeue", "-h", "-o%T"))
    return process


def test_ctrl_c_cancels_and_a_cancelled_job_is_an_error(cluster, small):
    flags = cluster(setup="sleep 60")
    with started("certify", small, *flags) as process:
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    until(lambda: not ask("squeue", "-h"))
    with started("certify", small, *flags) as process:
        ask("scancel", "--user=root")
        (result,) = json.loads(process.stdout.read())["results"]
    assert (result["verdict"], codes(result)) == ("error", ["job-lost"])


def test_a_killed_coordinator_picks_its_job_up(cluster, small, tmp_path):
    flags = cluster(setup=f"until [ -e {tmp_path}/go ]; do sleep 0.2; done")
    with started("certify", small, *flags) as process:
        process.kill()
    count = len(states())
    (tmp_path / "go").touch()
    result = imagesmith("certify", small, *flags).result
    assert (result["verdict"], codes(result)) == ("error", ["gpu-not-visible"])
    assert len(states()) == count


def test_an_environment_runs_with_the_users_library_path(
    slurm, on, stand_ins, stand_in_watcher, tmp_path
):
    venv.create(tmp_path / "env", symlinks=True)
    flags = on(kind="slurm", folder=str(tmp_path / "shared"), archs={"90": {"gres": "gpu:h100:1"}})
    words = ["certify", tmp_path / "env", "--arch", 90, *flags, "--", "./program", "add"]
    result = in_new_python(*words, cwd=stand_ins, env={"LD_LIBRARY_PATH": str(stand_ins)}).result
    assert (result["verdict"], result["ran_on"]["kind"]) == ("certified", "slurm"), result
    assert f"{stand_ins}/libcuda.so.1" in result["cuda_libraries"]
    assert not list((tmp_path / "shared").iterdir())
