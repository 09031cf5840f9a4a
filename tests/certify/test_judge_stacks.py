"""The judge on images with other frameworks, with several, and with the user's checks."""

from dataclasses import replace

import pytest

from imagesmith.model.verdict import Policy, UserChecks
from tests.certify.records import captured
from tests.certify.test_judge import judged, outcome


def test_a_check_of_the_users_that_did_not_run_is_no_pass():
    certificate = captured("own-stack")
    record = certificate.record
    record.attempts = [a for a in record.attempts if a.check != "scale_checks.check_scale"]
    assert outcome(certificate) == ("error", "not-run")


def test_checks_for_a_framework_that_the_image_lacks():
    own = (UserChecks("mine", "jax", ("check_it",), "0" * 64),)
    assert outcome(captured("torch"), own_checks=own) == ("error", "no-framework")


def test_every_declared_framework_must_be_there_in_its_version():
    certificate = captured("own-stack")
    declared = certificate.image.declared
    older = replace(declared, releases=(declared.releases[0], ("cupy", "13.6.0")))
    assert outcome(certificate, declared=older) == ("failed", "library-mismatch")
    certificate.record.frameworks.remove("cupy")
    assert outcome(certificate) == ("error", "no-framework")


def test_a_cpu_build_is_passed_over_only_beside_declared_frameworks():
    certificate = captured("own-stack")
    for process in certificate.record.processes:
        if process.framework == "cupy":
            process.versions.cuda, process.status = None, "cpu"
    assert outcome(certificate)[0] == outcome(certificate, declared=None)[0] == "failed"
    declared = certificate.image.declared
    alone = judged(certificate, declared=replace(declared, releases=declared.releases[:1]))
    assert alone.verdict == "certified" and "not-checked" in [f.code for f in alone.findings]


def test_thrustrtc_is_ptx_by_design():
    certificate = captured("thrustrtc")
    assert "thrustrtc" in certificate.runtime_ptx
    assert outcome(certificate, policy=Policy(strict=True)) == ("jit-only", "runtime-ptx")


def test_a_driver_older_than_thrustrtcs_nvrtc_is_the_hosts_trouble():
    certificate = captured("thrustrtc-as-published")
    for process in certificate.record.processes:
        if process.framework == "thrustrtc":
            process.versions.cuda = "13.2"
    assert outcome(certificate, declared=None) == ("error", "driver-too-old")


def test_a_slow_first_result_is_a_warning():
    certificate = captured("jittor")
    next(a for a in certificate.record.attempts if a.check == "jittor.unique").seconds = 107
    assert outcome(certificate) == ("certified", "cold-cache")


def test_jittors_guess_at_a_memory_shortage_excuses_no_compile_error():
    certificate = captured("jittor-no-ptxas")
    for attempt in certificate.record.attempts:
        attempt.output += "return 512. This might be an overcommit issue or out of memory."
    assert outcome(certificate)[0] == "failed"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("torch", ("error", "jit-not-disabled")), ("wrong-topk", ("failed", "wrong-value"))],
)
def test_a_driver_without_the_switch_shows_faults_and_certifies_nothing(name, expected):
    certificate = captured(name)
    for process in certificate.record.processes:
        process.canary, process.gpu.driver_cuda = 0, "10.2"
        if process.versions:
            process.versions.cuda = "10.2"
    assert outcome(certificate, declared=None) == expected
    assert "native" not in {check.status for check in judged(certificate, declared=None).checks}
