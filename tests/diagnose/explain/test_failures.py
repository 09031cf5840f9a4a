"""Builds and checks that fail are explained without being asked."""

import pytest

from imagesmith.builder.failures import explain_failure
from imagesmith.certify.causes import cause_of
from imagesmith.certify.result import Result
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model.cell import Axes
from imagesmith.model.record import Outcome
from imagesmith.pick.suggest import better_build
from tests.diagnose.explain.cases import NO_IMAGE

AXES = Axes((("torch", "2.11.0"),), "13.0", "9", "3.12", 80)


def _failed_build(tmp_path, line):
    noise = "#9 2.0 compiling\n" * 500 + "#9 3.0 ops.cu(3): error: one more\n"
    (tmp_path / "log").write_text(f"#9 1.0 {line}\n{noise}")
    return explain_failure(noise[-200:], tmp_path / "log", AXES)


def test_a_build_is_explained_from_its_whole_log_and_its_cell(tmp_path):
    found = _failed_build(tmp_path, "nvcc fatal : Unsupported gpu architecture 'compute_60'")
    assert found.code == "arch-dropped"
    assert "CUDA 13.0 no longer supports sm_60" in found.message and "compute_60" in found.message
    assert (
        _failed_build(tmp_path, "Found no NVIDIA driver on your system").code == "arch-undetected"
    )
    assert _failed_build(tmp_path, "all is well").code == "build-failed"


def test_a_check_is_explained_by_what_was_loaded():
    outcome = Outcome(status="raised", seconds=1, detail=NO_IMAGE)
    setup = Setup(archs=(90,), cuda="11.7", framework="torch", framework_version="2.0.1")
    found = cause_of(outcome, "torch.sort", setup=setup)
    assert (found.verdict, found.finding.code) == ("failed", "toolkit-too-old")
    assert cause_of(outcome, "torch.sort").finding.code == "arch-not-built"
    result = Result(90, "failed", (found.finding,), setup=setup)
    assert better_build(result).endswith("--framework torch==2.0.1 --arch 90")


def test_what_explain_blames_on_the_host_excuses_no_image():
    outcome = Outcome(status="raised", seconds=1, detail="CUDA_ERROR_NO_DEVICE")
    assert cause_of(outcome, "jax.sort").verdict == "failed"


def test_the_tests_own_limit_on_shared_memory_is_not_the_images_fault():
    detail = "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a"
    found = cause_of(Outcome(status="raised", seconds=1, detail=detail), "train")
    assert (found.verdict, found.finding.code) == ("error", "shm-too-small")


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("RuntimeError: Unable to find 'git'\n" + "note: see above\n" * 9, "Unable to find 'git'"),
        ("SSL: certificate verify failed", "--mount=type=secret,id=ca"),
    ],
)
def test_a_dockerfile_of_ones_own_that_fails(tmp_path, output, words):
    (tmp_path / "log").write_text(output)
    found = explain_failure(output, tmp_path / "log", AXES, is_user_dockerfile=True)
    assert words in found.message + found.remedy
