"""Packages, waivers and drivers, on records from a real GPU with one thing changed."""

from dataclasses import replace

import pytest

from imagesmith import api
from imagesmith.certify.covers import covers_of
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.record import Unresolved
from imagesmith.model.verdict import Policy
from imagesmith.store.certificate import store
from tests.certify.records import captured, store_record
from tests.certify.test_judge import judged, outcome
from tests.cli_runner import imagesmith

WAIVER = Policy(waive=("package:torchvision",))


def with_import(detail):
    certificate = captured("popular")
    (load,) = [load for load in certificate.record.loads if load.package == "torchvision"]
    load.status, load.detail = "raised", detail
    return certificate


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        ("RuntimeError: operator torchvision::nms does not exist", ("failed", "abi-mismatch")),
        ("ModuleNotFoundError: No module named 'PIL'", ("failed", "import-failed")),
        ("RuntimeError: No CUDA GPUs are available", ("failed", "import-failed")),
        ("RuntimeError: CUDA error: out of memory", ("error", "gpu-memory")),
    ],
)
def test_an_import_that_fails_on_a_gpu(detail, expected):
    assert outcome(with_import(detail)) == expected
    assert outcome(with_import(detail), policy=WAIVER)[0] == "certified"


def test_a_package_for_the_drivers_video_libraries_is_only_named():
    certificate = with_import("RuntimeError: libnvidia-encode.so.1: cannot open shared object file")
    verdict = judged(certificate)
    assert verdict.verdict == "certified"
    assert any("NVIDIA_DRIVER_CAPABILITIES" in finding.remedy for finding in verdict.findings)


def test_with_no_framework_an_image_is_at_best_inspected():
    certificate = captured("popular")
    certificate.image.declared, certificate.own_checks, record = None, (), certificate.record
    record.frameworks, record.attempts, record.processes = [], [], [record.probe]
    assert outcome(certificate)[0] == "inspected"
    record.loads[0].status, record.loads[0].detail = "raised", "ImportError: broken"
    assert outcome(certificate) == ("failed", "import-failed")


def test_a_package_that_was_found_and_not_loaded():
    certificate = captured("popular")
    certificate.record.loads.pop()
    assert outcome(certificate) == ("error", "not-run")


@pytest.mark.parametrize(("variant", "verdict"), [("130", "failed"), ("126", "certified")])
def test_only_the_variant_that_is_loaded_has_to_resolve(variant, verdict):
    certificate = captured("popular")
    (path,) = [f.path for f in certificate.scan.files if f.path.endswith(f"cuda{variant}.so")]
    (load,) = [load for load in certificate.record.loads if load.package == "bitsandbytes"]
    load.files = {f"/{path}": Unresolved(missing=["libgomp.so.1"])}
    assert outcome(certificate)[0] == verdict


def with_unresolved(blocker_code, unresolved, **fields):
    """A file of bitsandbytes did not resolve, and the scan has a blocker about the same file."""
    certificate = captured("popular")
    (path,) = [f.path for f in certificate.scan.files if f.path.endswith("cuda130.so")]
    (load,) = [load for load in certificate.record.loads if load.package == "bitsandbytes"]
    load.files = {f"/{path}": unresolved}
    message = f"bitsandbytes: {path} needs libcudart.so.12."
    certificate.scan.blockers = [Finding(blocker_code, message, "", file=path, **fields)]
    judgement = judged(certificate)
    remarks = ("runtime-ptx", "slow-path")
    return judgement.verdict, [f.code for f in judgement.findings if f.code not in remarks]


@pytest.mark.parametrize(
    ("blocker", "codes"),
    [
        ("abi-mismatch", ["abi-mismatch"]),
        ("arch-not-built", ["arch-not-built"]),
        ("ptx-jit", ["abi-mismatch", "ptx-jit"]),
        ("unreadable", ["abi-mismatch", "unreadable"]),
    ],
)
def test_an_undefined_symbol_fails_the_image_whatever_the_scan_says_of_the_file(blocker, codes):
    assert with_unresolved(blocker, Unresolved(symbols=["_Z4gonev"])) == ("failed", codes)


@pytest.mark.parametrize(("library", "count"), [("libcudart.so.12", 1), ("libcudart.so.1", 2)])
def test_only_the_very_library_that_the_scan_misses_is_not_reported_again(library, count):
    unresolved = Unresolved(missing=[library])
    judgement = with_unresolved("library-missing", unresolved, missing=("libcudart.so.12",))
    assert judgement == ("failed", ["library-missing"] * count)


def test_a_package_that_is_too_new_for_this_driver_is_the_hosts_trouble():
    certificate = captured("torch")
    certificate.scan.floors = [DriverFloor("700", "ops is built with CUDA 14", "14.0")]
    assert outcome(certificate) == ("error", "driver-too-old")


def test_what_a_certificate_covers():
    certificate = captured("popular")
    question = replace(certificate.question(), policy=WAIVER)
    covers = covers_of(certificate.record, certificate.scan, question, certificate.checks)
    assert covers.tested == ("torch",) and "nvidia-cublas" in covers.scanned
    assert covers.loaded == ("bitsandbytes", "numba-cuda", "torchaudio", "triton")
    assert api.LeftOut("torchvision", "it is waived") in covers.left_out


def test_strict_refuses_a_waiver_and_ends_no_certification(own_record):
    certificate, _ = store_record("popular", days=-1)
    strict = judged(certificate, policy=replace(WAIVER, strict=True))
    assert (strict.verdict, strict.findings[0].code) == ("failed", "waiver-refused")
    later = store_record("popular", certificate.image.id)
    later[1].unlink()
    refused = later[0].model_copy(update={"verdict": "failed", "findings": list(strict.findings)})
    store(refused)
    assert not refused.shows_a_fault and api.pick(gpu="H100").reference == certificate.image.id


def test_pick_and_the_report_tell_of_a_waiver(own_record, tmp_path):
    certificate, _ = store_record("waived")
    picked = imagesmith("pick", "--gpu", "H100")
    assert (
        picked.out == f"{certificate.image.id}\n" and "leaves out for-arm, old-arch" in picked.err
    )
    imagesmith("report", "--out", tmp_path / "report")
    assert all("old-arch" in file.read_text() for file in (tmp_path / "report").iterdir())
