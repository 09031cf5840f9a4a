"""The lists of error codes. `python -m tools.check_facts errors` shows that they are complete."""

import pytest

from imagesmith.compat.tables import table
from imagesmith.diagnose.explain.diagnosis import diagnose_text
from imagesmith.diagnose.explain.error_codes import error_codes
from imagesmith.diagnose.explain.symptoms import symptom_rows
from tests.cli_runner import codes
from tools.fact_checks.error_codes import HEADERS, errors_in


def test_every_error_has_a_cause_or_says_where_it_points():
    assert {code.library for code in error_codes()} == set(HEADERS)
    for code in error_codes():
        assert code.points_to in ("image", "host", "program") and code.symptom in symptom_rows()
        for name in code.names:
            diagnosis = diagnose_text(f"call failed with {name} (see above)")
            said = [cause.finding.message for cause in diagnosis.causes]
            assert said or f"points to the {code.points_to}" in diagnosis.collect[0], name
            assert "{" not in "".join(said), name


def test_an_error_with_no_one_cause_says_where_it_points_also_by_its_text(explain):
    fields = explain("CUDA error: an illegal memory access was encountered")
    assert codes(fields) == [] and "points to the program" in fields["collect"][0]


def test_no_image_is_offered_for_an_error_of_the_program():
    for code in error_codes():
        finding_code = symptom_rows()[code.symptom].get("code")
        if code.points_to == "program" and finding_code:
            assert not table("codes")[finding_code].get("image"), code.names


@pytest.mark.parametrize(
    ("log", "code", "words"),
    [
        (
            "CUDA error: operation not permitted when stream is capturing",
            "not-environment",
            "graph",
        ),
        ("cuStreamEndCapture: CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "not-environment", "graph"),
        ("failed call cuCtxSetCurrent(self->context): 201", "not-environment", "context"),
        ("panic: CUresult 901", "not-environment", "graph"),
        ("cuRAND error 203 in noise.cc", "gpu-not-visible", "first call"),
        ("cufftPlan2d failed with error 2", "not-environment", "memory"),
        ("CUDA error 901", "not-environment", "graph"),
        ("LogicError: cuMemAlloc failed: invalid device context", "not-environment", "context"),
        ("CUDA error: invalid configuration argument", "not-environment", "grid"),
        ("cudaMemcpy(a, b, n) gave: invalid argument", "not-environment", "size"),
        ("CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH", "not-environment", "SHAPE_MISMATCH"),
        ("cuBLAS error 3 at gemm.cu:9", "not-environment", "memory"),
        ("Error 805: MPS client failed to connect", "gpu-not-visible", "MPS"),
        ("cudnnExecute failed with status 3005", "driver-too-old", "driver"),
        ("Invalid context in cuStreamCreate(&stream)", "not-environment", "context"),
        (
            "Check failed: e == cudaErrorCudartUnloading CUDA error: out of memory",
            "not-environment",
            "memory",
        ),
        # Before CUDA 10.1, the runtime had other numbers.
        ("Check failed: error == cudaSuccess (8 vs. 0)", "arch-not-built", "machine code"),
        ("cuda runtime error (8) : invalid device function", "arch-not-built", "machine code"),
    ],
)
def test_an_error_by_its_name_its_text_or_its_number(explain, log, code, words):
    (finding,) = explain(log)["findings"]
    assert finding["code"] == code and words in finding["message"]


def test_an_error_that_source_code_only_compares_with_is_not_reported(explain):
    assert codes(explain("a.cc:3: if (status == cudaErrorCudartUnloading) return;")) == []


def test_an_error_that_follows_from_another_comes_second(explain):
    log = "CUDA error: out of memory\nCUDA error: OS call failed or operation not supported"
    assert codes(explain(log)) == ["not-environment", "gpu-not-visible"]


def test_the_errors_are_read_from_a_header():
    header = """enum other { A = 5 };
    typedef enum { X_OK = 0, /* fine, { really } */ X_BAD = 1, // so, so
        X_OLD DEPRECATED =
            X_BAD, } status; enum last { B = 7 };"""
    assert errors_in(header, "X_OK") == {"X_BAD": "1", "X_OLD": "X_BAD"}
