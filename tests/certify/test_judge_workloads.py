"""Workloads, libraries, sweeps and environments: as they ran on an H100, and with one change."""

from dataclasses import replace

import pytest

from imagesmith.certify.judge import judge
from imagesmith.model.verdict import Policy
from imagesmith.model.watched import Refusal
from tests.certify.records import captured


def outcome(certificate):
    found = judge(certificate.record, certificate.scan, certificate.question())
    return found.verdict, [f.code for f in found.findings if f.code != "runtime-ptx"]


@pytest.mark.parametrize(
    ("name", "verdict", "codes"),
    [
        ("workload-healthy", "certified", []),
        ("workload-torch", "certified", []),
        ("service", "certified", []),
        ("environment", "certified", ["package-waived"]),
        ("workload-old", "failed", ["arch-not-built"]),
        ("workload-half", "failed", ["arch-not-built"]),
        ("workload-huge", "failed", ["launch-failed"]),
        ("workload-stray", "failed", ["crash"]),
        ("workload-idle", "failed", ["cpu-fallback"]),
        ("workload-cpu", "failed", ["cpu-fallback"]),
        ("workload-ptx", "jit-only", ["ptx-jit"]),
        ("llama-cpp", "jit-only", ["ptx-jit", "ptx-jit"]),
        ("workload-unwatched", "error", ["not-watched"]),
        ("workload-nccl", "certified", ["module-refused", "gpu-idle"]),
        ("workload-asks", "certified", ["module-refused", "not-checked"]),
        ("workload-asks-in-vain", "failed", ["arch-not-built"]),
        ("workload-cub", "failed", ["arch-not-built"]),
        ("workload-tuner", "certified", ["launch-failed"]),
        ("workload-no-tuner", "failed", ["launch-failed"]),
        ("workload-late-fault", "failed", ["crash"]),
        ("workload-busy", "certified", []),
        ("workload-mostly-cpu", "certified", ["gpu-idle"]),
        ("workload-ends-by-check", "failed", ["workload-failed"]),
        ("workload-ends-by-memory", "error", ["gpu-memory"]),
        ("workload-jit-waived", "certified", ["jit-waived"]),
        ("workload-jit-beyond", "jit-only", ["ptx-jit", "jit-waived"]),
        ("tensorflow", "certified", ["jit-waived"]),
        (
            "openmm-newer-nvrtc",
            "failed",
            ["library-mismatch", "driver-too-old", "driver-too-old"],
        ),
        ("openmm", "certified", []),
        ("libraries-plain", "certified", []),
        ("libraries-vision", "certified", []),
    ],
)
def test_as_they_ran(name, verdict, codes):
    found = outcome(captured(name))
    assert (found[0], [code for code in found[1] if code != "slow-path"]) == (verdict, codes)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("workload-asks-in-vain", "the kernel add_ten in /others/half"),
        ("workload-ends-by-check", "status 1: AssertionError: the loss is too high"),
        ("workload-late-fault", "did not wait for that kernel"),
    ],
)
def test_the_finding_names_the_cause(name, words):
    certificate = captured(name)
    judgement = judge(certificate.record, certificate.scan, certificate.question())
    assert words in judgement.findings[0].message


def test_nccl_is_judged_rightly_in_a_record_of_the_first_release():
    certificate = captured("workload-nccl")
    refusals = certificate.record.workloads[0].refusals
    for call in refusals:
        call.asked = call.tuned = call.empty = call.after_last_launch = None
    assert outcome(certificate)[0] == "certified"
    refusals.append(refusal(call="cudaLaunchKernel", library=refusals[0].library))
    assert outcome(certificate)[0] == "failed"


def test_no_name_of_a_library_excuses_a_failed_call():
    seen = {"library": "/libcudnn_graph.so.9", "asked": False, "tuned": False, "empty": False}
    for call, code in [("cuLaunchKernel", 701), ("cuModuleLoadData", 209)]:
        certificate = captured("workload-busy")
        refused(call=call, code=code, **seen)(certificate.record)
        assert outcome(certificate)[0] == "failed"


def test_ptx_needs_its_waiver_and_a_run_that_passed():
    certificate = captured("workload-jit-waived")
    certificate.record.workloads[1].exit_code = 3
    assert outcome(certificate)[0] == "failed"
    certificate = captured("workload-jit-waived")
    certificate.scan.jit_files.clear()
    assert outcome(certificate)[0] == "jit-only"


def test_ptx_that_is_made_by_a_newer_nvrtc_is_not_certified_with_no_workload():
    certificate = captured("openmm-newer-nvrtc")
    certificate.record.workloads.clear()
    question = replace(certificate.question(), workloads=(), declared=None)
    judgement = judge(certificate.record, certificate.scan, question)
    assert (judgement.verdict, judgement.findings[0].code) == ("error", "driver-too-old")


def test_ptx_that_is_made_as_a_workload_runs_is_refused_if_strict_or_not_by_design():
    certificate = captured("openmm")
    strict = replace(certificate.question(), policy=Policy(strict=True))
    assert judge(certificate.record, certificate.scan, strict).verdict == "jit-only"
    certificate.scan.runtime_ptx_files.clear()
    assert outcome(certificate)[0] == "jit-only"


def refusal(**fields):
    return Refusal(
        **{"call": "cuLaunchKernel", "code": 209, "library": "/x", "kernel": "", "count": 1}
        | fields
    )


def refused(**fields):
    return lambda record: record.workloads[0].refusals.append(refusal(**fields))


def run_with(field, value):
    return lambda record: setattr(record.workloads[0], field, value)


def idle_until_the_deadline(record):
    record.workloads[0].exit_code, record.workloads[0].idle = None, 60


def with_cupti_11(record):
    for run in (*record.canaries, *record.workloads):
        run.cupti = "libcupti-11.8.87.so"


@pytest.mark.parametrize(
    ("change", "verdict", "code"),
    [
        (lambda r: r.canaries.clear(), "error", "not-watched"),
        (lambda r: r.canaries.pop(), "error", "not-watched"),
        (lambda r: r.canaries[0].refusals.clear(), "error", "not-watched"),
        (lambda r: r.canaries[1].launches.clear(), "error", "not-watched"),
        (lambda r: r.canaries[1].gpus.append("GPU-other"), "error", "not-watched"),
        (lambda r: r.workloads.clear(), "error", "not-run"),
        (lambda r: r.workloads[0].gpus.append("GPU-other"), "error", "gpu-not-visible"),
        (lambda r: r.workloads[0].gpus.clear(), "error", "gpu-not-visible"),
        (refused(), "failed", "arch-not-built"),
        (refused(library="/libcublas.so.13"), "failed", "arch-not-built"),
        (refused(call="cudaFuncGetAttributes", code=223), "error", "not-run"),
        (refused(call="cuModuleLoadData", code=223), "error", "not-run"),
        (with_cupti_11, "error", "not-watched"),
        (run_with("jit", True), "error", "not-run"),
        (run_with("intact", False), "error", "jit-not-disabled"),
        (run_with("overflowed", True), "error", "not-watched"),
        (run_with("trouble", "x"), "error", "not-watched"),
        (run_with("exit_code", None), "error", "deadline"),  # it was still at work
        (idle_until_the_deadline, "failed", "hang"),
        (run_with("cupti", "other"), "error", "not-watched"),
        (run_with("name", "other"), "error", "not-run"),
    ],
)
def test_no_pass_stands_without_all_of_its_evidence(change, verdict, code):
    certificate = captured("workload-healthy")
    change(certificate.record)
    assert outcome(certificate) == (verdict, [code])


def test_a_mount_may_not_hide_what_was_scanned():
    certificate = captured("workload-torch")
    (workload,) = certificate.own_workloads
    certificate.own_workloads = (replace(workload, mounts=("/opt/venv",)),)
    assert outcome(certificate)[0] == "error"


@pytest.mark.parametrize("name", ["libraries-plain-broken", "libraries-vision-broken"])
def test_each_broken_library_fails_and_can_be_waived(name):
    certificate = captured(name)
    record = certificate.record
    found = judge(record, certificate.scan, certificate.question())
    assert found.verdict == "failed"
    assert {c.status for c in found.checks if c.name.partition(".")[0] in record.libraries} == {
        "failed"
    }
    names = [*record.libraries, "nvidia-cublas", "onnxruntime-gpu"]
    certificate.scan.blockers.clear()  # the scan takes the waivers itself
    certificate.policy = Policy(waive=tuple(f"package:{name.replace('_', '-')}" for name in names))
    assert outcome(certificate)[0] == ("certified" if record.frameworks else "inspected")


def test_a_sweep_names_each_faulty_operator_and_must_be_whole():
    certificate = captured("deep-faults")
    record = certificate.record

    def swept():
        checks = judge(record, certificate.scan, certificate.question()).checks
        return {
            check.name[6:]: check.status for check in checks if check.name.startswith("torch.op")
        }

    faulty = ["op.trace", "op.histc", "op.vdot", "op.linalg.vecdot"]
    assert swept() == dict.fromkeys(["operators", *faulty], "failed")
    record.attempts = [a for a in record.attempts if a.check != "torch.op.abs"]
    assert swept()["op.abs"] == "error"
    record.processes = [process for process in record.processes if not process.operators]
    assert swept() == {"operators": "error"}


def test_a_library_from_elsewhere_is_named():
    certificate = captured("environment")
    certificate.record.cuda_libraries.append("/usr/local/cuda-12.1/lib64/libcublas.so.12")
    assert "library-shadowed" in outcome(certificate)[1]
    certificate.record.environment = "sha256:" + "0" * 64
    assert outcome(certificate) == ("error", ["wrong-digest"])
