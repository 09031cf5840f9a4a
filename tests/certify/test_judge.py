"""The judge, on records from a real GPU: as they were captured, and with one thing changed."""

import json
from dataclasses import replace

import pytest

from imagesmith.certify.judge import judge
from imagesmith.model.finding import Finding
from imagesmith.model.record import Attempt
from imagesmith.model.verdict import Policy
from tests.certify.records import FOLDER, captured

EXPECTED = {
    "torch": ("certified", "runtime-ptx"),
    "cupy": ("certified", "runtime-ptx"),
    "torch-foreign": ("certified", "runtime-ptx"),
    "torch-other-arch": ("inspected", None),
    "ptx-only": ("jit-only", "ptx-jit"),
    "ptx-warm-cache": ("jit-only", "ptx-jit"),
    "cupy-ptx": ("jit-only", "ptx-jit"),
    "cache-at-import": ("error", "jit-not-disabled"),
    "jit-at-import": ("error", "jit-not-disabled"),
    "other-arch-kernel": ("failed", "arch-not-built"),
    "untouched-library": ("failed", "arch-not-built"),
    "wrong-topk": ("failed", "wrong-value"),
    "no-cuda": ("failed", "cpu-fallback"),
    "cpu-detour": ("failed", "cpu-fallback"),
    "crash": ("failed", "crash"),
    "hang": ("failed", "hang"),
    "jax": ("certified", "runtime-ptx"),
    "jax-on-cpu": ("failed", "cpu-fallback"),
    "jittor": ("certified", "runtime-ptx"),
    "jittor-no-ptxas": ("failed", "check-failed"),
    "tvm": ("certified", None),
    "tvm-no-arch": ("failed", "arch-undetected"),
    "thrustrtc": ("certified", "runtime-ptx"),
    "thrustrtc-as-published": ("failed", "check-failed"),
    "thrustrtc-no-nvrtc": ("failed", "library-missing"),
    "thrustrtc-exits": ("failed", "crash"),
    "own-stack": ("certified", "runtime-ptx"),
    "own-faulty": ("failed", "wrong-value"),
    "cupy-in-16-mb": ("error", "gpu-memory"),
    "cupy-in-560-mb": ("error", "gpu-memory"),
    "garbage": ("failed", "crash"),
    "exit": ("failed", "crash"),
    "flood": ("error", "suite-broke-off"),
    "no-ops": ("failed", "wrong-value"),
    "popular": ("certified", "runtime-ptx"),
    "waived": ("certified", "runtime-ptx"),
    "slow": ("certified", "runtime-ptx"),
    "broken-packages": ("failed", "abi-mismatch"),
}


def judged(certificate, **changes):
    return judge(certificate.record, certificate.scan, replace(certificate.question(), **changes))


def outcome(certificate, **changes):
    judgement = judged(certificate, **changes)
    return judgement.verdict, judgement.findings[0].code if judgement.findings else None


@pytest.mark.parametrize("name", EXPECTED)
def test_captured(name):
    certificate = captured(name)
    assert outcome(certificate) == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_certificates_in_format_1_open_whole(name):
    stored = json.loads((FOLDER / f"{name}.json").read_text())
    assert holds(captured(name).model_dump(mode="json", by_alias=True), stored)


def holds(read, stored):
    """Fields may have been added since, and none may be lost or changed."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def attempt(record, name="torch.sort"):
    return next(found for found in record.attempts if found.check == name)


def process(record):
    return next(found for found in record.processes if found.id == attempt(record).process)


def change(target, **fields):
    def apply(record):
        for name, value in fields.items():
            setattr(target(record), name, value)

    return apply


def gpu(record):
    return process(record).gpu


def versions(record):
    return process(record).versions


CHANGES = [
    (change(lambda r: r, complete=False), "error", "not-run"),
    (change(lambda r: r, trouble=Finding("engine-error", "", "")), "error", "engine-error"),
    (change(lambda r: r, attempts=[]), "error", "not-run"),
    (change(lambda r: r, attempts=[], processes=[]), "error", "gpu-not-visible"),
    (change(lambda r: r, frameworks=[]), "error", "no-framework"),
    (change(lambda r: r, python_runs=False), "error", "not-run"),
    (change(lambda r: r, forces_jit=True), "jit-only", "ptx-jit"),
    (
        change(lambda r: attempt(r, "torch.nccl"), status="inapplicable", lacks="nccl"),
        "error",
        "not-run",
    ),
    (change(attempt, status="raised", detail="the launch timed out"), "error", "gpu-trouble"),
    (
        change(attempt, status="raised", detail="is killed by signal: Killed"),
        "error",
        "host-trouble",
    ),
    (change(lambda r: r, hides_gpus=True), "failed", "cpu-fallback"),
    (lambda r: r.attempts.remove(attempt(r)), "error", "not-run"),
    (change(attempt, status="inapplicable", detail="I would rather not"), "error", "not-run"),
    (change(attempt, status="inapplicable", lacks="compiler"), "error", "not-run"),
    (change(attempt, intact=False), "error", "jit-not-disabled"),
    (change(attempt, process=99), "error", "not-run"),
    (change(attempt, status="raised", detail="CUDA out of memory"), "error", "gpu-memory"),
    (change(attempt, status="raised", detail="CUDNN error", free_memory=9), "error", "gpu-memory"),
    (change(attempt, status="crashed", exit_code=-9), "error", "host-trouble"),
    (change(attempt, status="crashed", exit_code=0), "failed", "crash"),
    (change(attempt, status="wrong", output="once out of memory"), "failed", "wrong-value"),
    (
        change(attempt, status="raised", detail="too many resources requested"),
        "failed",
        "launch-resources",
    ),
    (change(process, canary=0), "error", "jit-not-disabled"),
    (change(process, canary=None), "error", "jit-not-disabled"),
    (change(process, cache_empty=False), "error", "jit-not-disabled"),
    (change(process, jit=True), "error", "not-run"),
    (change(process, gpu=None), "error", "gpu-not-visible"),
    (change(gpu, arch=80), "error", "gpu-not-visible"),
    (change(gpu, uuid="GPU-other"), "error", "gpu-not-visible"),
    (change(gpu, visible=2), "error", "gpu-not-visible"),
    (change(versions, version="2.10.0"), "failed", "library-mismatch"),
    (change(versions, cuda="12.8"), "failed", "library-mismatch"),
    (change(versions, cuda_runtimes=["13.2"]), "failed", "library-mismatch"),
    (change(versions, cudnn=None), "failed", "library-mismatch"),
    (change(versions, python="3.11.9"), "failed", "library-mismatch"),
]


@pytest.mark.parametrize(("apply", "verdict", "code"), CHANGES)
def test_one_change_ends_the_certification(apply, verdict, code):
    certificate = captured("torch")
    apply(certificate.record)
    assert outcome(certificate) == (verdict, code)


def test_every_check_is_required():
    certificate = captured("torch")
    for dropped in certificate.record.attempts:
        rest = [found for found in certificate.record.attempts if found is not dropped]
        record = certificate.record.model_copy(update={"attempts": rest})
        assert judge(record, certificate.scan, certificate.question()).verdict == "error"


def test_a_gpu_of_another_arch_certifies_nothing():
    certificate = captured("torch")
    assert judged(certificate, arch=80).verdict == "error"
    assert judged(certificate, gpu_uuid=None).verdict == "inspected"


def test_checks_that_cannot_apply_are_recorded_with_the_reason():
    certificate = captured("torch")
    record = certificate.record
    gpu(record).total_memory = 4 << 30
    attempt(record, "torch.topk_huge").status = "inapplicable"
    change(lambda r: attempt(r, "torch.compile"), status="inapplicable", lacks="compiler")(record)
    judgement = judged(certificate)
    assert judgement.verdict == "certified"
    assert {c.name: c.detail for c in judgement.checks if c.status == "not-applicable"} == {
        "torch.topk_huge": "it needs a GPU with 7 GiB of memory",
        "torch.compile": "the image has no C compiler with Python's headers",
    }


def test_a_fault_that_comes_and_goes_is_no_need_for_jit():
    certificate = captured("ptx-warm-cache")
    last = [found for found in certificate.record.attempts if found.check == "torch.cumsum"][-1]
    certificate.record.attempts.append(Attempt(**{**last.model_dump(), "status": "passed"}))
    assert outcome(certificate) == ("failed", "wrong-value")


def test_a_driver_too_old_is_not_the_images_fault():
    certificate = captured("no-cuda")
    certificate.record.probe.gpu.driver_cuda = "12.8"
    assert outcome(certificate) == ("error", "driver-too-old")


def test_strict_refuses_runtime_ptx():
    certificate = captured("torch")
    assert certificate.runtime_ptx == ["cufft"]
    assert outcome(certificate, policy=Policy(strict=True)) == ("jit-only", "runtime-ptx")


def test_a_pass_does_not_clear_a_known_bug():
    certificate = captured("torch")
    for started in certificate.record.processes[1:]:
        started.versions.version, started.versions.cuda = "1.12.0+cu116", "11.6"
    waived = Policy(waive=("torch-topk-illegal-access",))
    assert outcome(certificate, declared=None) == ("failed", "known-bug")
    assert outcome(certificate, declared=None, policy=waived) == ("certified", "known-bug-waived")


def test_code_that_cannot_be_read_is_said_and_is_not_enough_for_inspected():
    certificate = captured("torch")
    certificate.scan.required = "unknown"
    certificate.scan.blockers = [Finding("unreadable", "", "")]
    assert "unreadable" in [finding.code for finding in judged(certificate).findings]
    assert judged(certificate).verdict == "certified"
    assert outcome(certificate, gpu_uuid=None) == ("error", "unreadable")
