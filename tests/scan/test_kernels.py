"""A file is judged by its kernels, and a package by the variant that it loads."""

import pytest

from imagesmith.scan.folder import read_file
from imagesmith.scan.kernels import demangled
from tests.cli_runner import codes
from tests.scan.made import SAMPLES, kernels, library


def test_two_of_five_translation_units_with_an_older_arch(scan):
    report = scan(SAMPLES / "two-of-five.so", arch="80,90")
    assert report["archs"] == {"80": "native", "90": "unsupported"}
    (finding,) = report["findings"]  # and none for the stub that linking adds
    assert "ops::stale_gather, ops::stale_scatter, only sm_80" in finding["message"]


@pytest.mark.parametrize(
    ("name", "cuda"),
    [("sass80.so", "13"), ("zstd.so", "13"), ("ptx75.so", ""), ("cuda12-lz4.so", "12")],
)
def test_names_are_read_in_every_encoding(name, cuda):
    binary = read_file(SAMPLES / name, name).binary
    assert [len(module.kernels) for module, _ in binary.code] == [1]
    assert (binary.cuda or "").startswith(cuda)


def test_cuda_13_shows_in_code_for_the_newest_archs(scan):
    report = scan(SAMPLES / "family.so", "--driver", "575", arch=100)
    assert (report["verdict"], codes(report)) == ("unsupported", ["driver-too-old"])


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("plain", "plain"),
        ("_Z5scalePfi", "scale"),
        ("_ZN2at6native3addIfEEvPT_", "at::native::add"),
        ("_ZN3ops12_GLOBAL__N_14fillEv", "ops::fill"),
        ("_ZNK3c106Tensor4sizeEv", "c10::Tensor::size"),
    ],
)
def test_demangled(symbol, name):
    assert demangled(symbol) == name


@pytest.mark.parametrize(
    ("gap", "verdict", "findings"),
    [
        (kernels("52"), "native", []),
        (kernels("52", "_ZN3cub11EmptyKernelIvEEvv"), "native", []),
        (kernels("80", "gather"), "unsupported", ["arch-not-built"]),
        (kernels("80", "gemm_sm80", "gather"), "unsupported", ["arch-not-built"]),
        (kernels("80", "gemm_sm80"), "native", ["partial-code"]),
        (kernels("100", "gather"), "native", ["partial-code"]),
        (kernels("100", "gemm_sm100"), "native", []),
    ],
)
def test_a_gap(scan, tmp_path, gap, verdict, findings):
    (tmp_path / "ops.so").write_bytes(library(kernels("80 90", "add"), *[gap] * 9))
    report = scan(tmp_path / "ops.so")
    assert (report["verdict"], codes(report)) == (verdict, findings)


def test_cubins_that_a_library_loads_by_itself_are_for_one_arch_each(scan, tmp_path):
    ahead_of_time = kernels("90", "topk")
    (tmp_path / "a.so").write_bytes(library(*["90 100"] * 2, outside=ahead_of_time))
    assert scan(tmp_path / "a.so", arch=100)["findings"] == []


def test_a_file_of_empty_fatbins_has_no_gpu_code(scan, tmp_path):
    (tmp_path / "ops.so").write_bytes(library(kernels("90")))
    assert scan(tmp_path / "ops.so")["verdict"] == "no-gpu-code"
