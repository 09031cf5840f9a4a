"""What other releases and set-ups of Slurm answer, from stand-ins for its commands."""

import os
import subprocess

import pytest

from imagesmith.config import targets
from imagesmith.model.errors import HostError
from imagesmith.runners.backend import State
from imagesmith.runners.slurm import Slurm, read_state
from tests.runners.tickets import TICKET

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"


class Commands:
    def __init__(self, folder):
        self.folder = folder
        for name in ("sbatch", "squeue", "scancel"):
            self.answer(name)

    def answer(self, name, *lines, status=0):
        (self.folder / f"{name}.answer").write_text("\n".join(lines))
        script = f'echo "$@" >"$0.words"; env >"$0.env"; cat "$0.answer"; exit {status}'
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def given(self, name, what):
        return set((self.folder / f"{name}.{what}").read_text().split())

    def backend(self, **settings):
        usual = {"kind": "slurm", "registry": "r.example/x", "runtime": "pyxis"}
        usual |= {"folder": str(self.folder), "archs": {"90": {}}}
        return Slurm(targets.Slurm.model_validate(usual | settings))

    def submit(self, **settings):
        self.backend(**settings).submit(TICKET, None, {}, print)

    def state(self):
        return self.backend().states([TICKET])[TICKET.name]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Commands(tmp_path)


@pytest.mark.parametrize(
    ("phase", "states"),
    [
        ("pending", "PENDING CONFIGURING EXPEDITING REQUEUED REQUEUE_FED REQUEUE_HOLD"),
        ("pending", "RESV_DEL_HOLD"),
        ("running", "RUNNING COMPLETING RESIZING SIGNALING STAGE_OUT"),
        ("ended", "COMPLETED FAILED"),
        ("lost", "BOOT_FAIL CANCELLED DEADLINE NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"),
        ("lost", "SUSPENDED STOPPED SPECIAL_EXIT ?"),
        ("unknown", "REVOKED"),
    ],
)
def test_every_state_that_squeue_prints(phase, states):
    assert {read_state(state, "n1", "None").phase for state in states.split()} == {phase}


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_is_followed_to_another_cluster_of_a_federation(slurm, order):
    rows = [f"{TICKET.name}|RUNNING|far1|None", f"{TICKET.name}|REVOKED||None"]
    slurm.answer("squeue", "CLUSTER: near", *rows[::order])
    assert slurm.state() == State("running", "on far1")
    assert "--sibling" in slurm.given("squeue", "words")


@pytest.mark.parametrize(
    ("option", "defaults"),
    [
        ("--account=x", {"--mem=16G", "--cpus-per-task=2"}),
        ("--mem-per-cpu=8G", {"--cpus-per-task=2"}),
        ("--mem-per-gpu=32G", {"--cpus-per-task=2"}),
        ("--cpus-per-gpu=4", {"--mem=16G"}),
    ],
)
def test_a_default_gives_way_to_an_option_that_excludes_it(slurm, option, defaults):
    slurm.submit(archs={"90": {"options": [option]}})
    asked = slurm.given("sbatch", "words")
    assert asked & {option, "--mem=16G", "--cpus-per-task=2"} == {option, *defaults}


def test_variables_that_would_spoil_the_job_are_withheld(slurm, monkeypatch):
    kept = ["SBATCH_ACCOUNT", "SBATCH_WAIT_ALL_NODES", "SLURM_CONF"]
    withheld = ["SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SBATCH_CONTAINER"]
    withheld += ["SLURM_MEM_PER_CPU", "SLURM_CPU_BIND", "SLURM_NTASKS", "SLURM_NPROCS"]
    settings = {f"{name}=1" for name in (*kept, *withheld)}
    for name in (*kept, *withheld):
        monkeypatch.setenv(name, "1")
    slurm.submit()
    assert slurm.given("sbatch", "env") & settings == {f"{name}=1" for name in kept}


def test_a_job_is_sought_where_it_was_sent(slurm, monkeypatch):
    monkeypatch.delenv("SLURM_CLUSTERS", raising=False)
    for name in ("SBATCH_CLUSTERS", "SQUEUE_PARTITION", "SCANCEL_PARTITION"):
        monkeypatch.setenv(name, "far")
    slurm.state()
    slurm.backend().remove(TICKET)
    for name in ("squeue", "scancel"):
        assert "SLURM_CLUSTERS=far" in slurm.given(name, "env")
        assert f"{name.upper()}_PARTITION=far" not in slurm.given(name, "env")


def test_an_sbatch_that_hangs_counts_if_the_job_is_there(slurm, monkeypatch):
    run = subprocess.run

    def hang_in_sbatch(command, **options):
        if command[0] == "sbatch":
            raise subprocess.TimeoutExpired(command, options["timeout"])
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", hang_in_sbatch)
    with pytest.raises(HostError, match="gave no answer"):
        slurm.submit()
    slurm.answer("squeue", f"{TICKET.name}|PENDING||Priority")
    slurm.submit()


def test_a_submission_that_times_out_counts_if_the_job_is_there(slurm):
    slurm.answer("sbatch", TIMED_OUT, status=1)
    with pytest.raises(HostError, match="Socket timed out"):
        slurm.submit()
    slurm.answer("squeue", f"{TICKET.name}|PENDING||Priority")
    slurm.submit()
    slurm.answer("sbatch", "sbatch: error: Invalid qos specification", status=1)
    with pytest.raises(HostError, match="Invalid qos"):
        slurm.submit()
