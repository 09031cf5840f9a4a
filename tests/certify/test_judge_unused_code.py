"""Code that the scan sets aside, and the JIT waiver, on records from a real GPU."""

import pytest

from imagesmith.certify import image_scan
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.start import Start
from imagesmith.model.verdict import Policy
from imagesmith.runners.interface import Options
from tests.certify.records import captured
from tests.certify.test_judge import judged, outcome
from tests.cli_runner import imagesmith
from tests.scan.made import kernels, library, write

SITE = "lib/python3.12/site-packages"
TORCH = {f"{SITE}/torch/lib/libtorch_cuda.so": library("90")}
SAMPLE = f"{SITE}/ops/samples/k.so"
OLD, NEW = "app/sm80/_C.so", "app/sm90/_C.so"
VARIANTS = {OLD: library(kernels("80", "add")), NEW: library(kernels("90", "add"))}


def with_files(tmp_path, files, loaded, *waivers):
    """A healthy run of a workload that has also loaded some of these files."""
    certificate = captured("workload-healthy")
    options = Options(policy=Policy(waive=waivers))
    scan = image_scan.scan_environment(write(tmp_path, TORCH | files), 90, options, {})
    changes = {"warnings": scan.warnings, "if_loaded": scan.if_loaded}
    certificate.scan = certificate.scan.model_copy(update=changes)
    certificate.record.workloads[0].mapped += [f"/{path}" for path in loaded]
    return type(certificate).model_validate_json(certificate.model_dump_json())


@pytest.mark.parametrize(
    ("files", "loaded", "expected"),
    [
        ({SAMPLE: library("80")}, [], ("certified", "package-unusable")),
        ({SAMPLE: library("80")}, [SAMPLE], ("failed", "package-unusable")),
        ({SAMPLE: library("80 ptx80")}, [SAMPLE], ("jit-only", "ptx-jit")),
        ({SAMPLE: library("90")}, [SAMPLE], ("certified", None)),
        (VARIANTS, [NEW], ("certified", None)),
        (VARIANTS, [OLD, NEW], ("certified", None)),
        (VARIANTS | {"z/_C.so": VARIANTS[NEW]}, [OLD, "z/_C.so"], ("certified", None)),
        (VARIANTS, [OLD], ("failed", "arch-not-built")),
    ],
)
def test_unfit_code_counts_once_a_program_loads_it(tmp_path, files, loaded, expected):
    certificate = with_files(tmp_path, files, loaded)
    assert outcome(certificate) == expected
    assert len(judged(certificate).findings) == (expected[1] is not None)


@pytest.mark.parametrize(
    ("files", "path", "on_gpu", "verdict"),
    [
        ({SAMPLE: library("80")}, SAMPLE, False, "failed"),
        (VARIANTS, OLD, True, "failed"),
        (VARIANTS, OLD, False, "certified"),  # with no GPU to go by, it may take any variant
    ],
)
def test_what_the_images_own_command_loads(tmp_path, files, path, on_gpu, verdict):
    certificate = with_files(tmp_path, files, [])
    for start in (Start(command=["python"], mapped=[f"/{path}"]), Start(command=[f"/{path}"])):
        certificate.record.start = start.model_copy(update={"on_gpu": on_gpu, "exit_code": 0})
        assert outcome(certificate)[0] == verdict


@pytest.mark.parametrize("waiver", ["package:ops", "jit:ops"])
def test_a_waiver_holds_for_a_file_that_is_loaded(tmp_path, waiver):
    certificate = with_files(tmp_path, {SAMPLE: library("80 ptx80")}, [SAMPLE], waiver)
    assert outcome(certificate) == ("certified", None)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Policy(waive=("jit:cupy",)), "certified"),
        (Policy(waive=("jit:torch",)), "jit-only"),
        (Policy(waive=("jit:cupy",), strict=True), "failed"),
    ],
)
def test_a_frameworks_checks_may_pass_through_the_jit(policy, expected):
    judgement = judged(captured("cupy-ptx"), policy=policy)
    assert judgement.verdict == expected
    assert policy.waive[0][4:] in judgement.findings[0 if policy.strict else -1].message


def test_a_jit_waiver_excuses_no_wrong_value():
    policy = Policy(waive=("jit:torch",))
    assert outcome(captured("wrong-topk"), policy=policy) == ("failed", "wrong-value")


@pytest.mark.parametrize(
    ("failed", "verdict"),
    [(["other"], "certified"), (["torchvision", "other"], "failed"), ([], "failed")],
)
def test_a_module_for_another_set_up_need_not_import(failed, verdict):
    certificate = captured("popular")
    certificate.scan.unused_modules = ["other"]
    (load,) = [load for load in certificate.record.loads if load.package == "torchvision"]
    load.status, load.detail, load.failed_modules = "raised", "ImportError: broken", failed
    assert outcome(certificate)[0] == verdict


@pytest.mark.parametrize(("data_centre", "verdict"), [((89,), "inspected"), ((), "failed")])
def test_an_older_driver_that_the_base_admits_on_a_named_gpu(data_centre, verdict):
    certificate = captured("torch-other-arch")
    certificate.scan.floors = [DriverFloor("590.44", "The base asks for it", branches=(580,))]
    options = Options(drivers={89: "580.178"}, data_centre=data_centre).on(89)
    for process in certificate.record.processes:
        if process.versions:
            process.versions.archs = ["sm_86"]
    assert outcome(certificate, arch=89, policy=options.policy, declared=None)[0] == verdict


@pytest.mark.parametrize(("waive", "warns"), [("[]", True), ("[jit:tensorflow]", False)])
def test_a_plan_does_not_warn_of_jit_that_is_waived(matrix, waive, warns):
    file = matrix(f"frameworks: tensorflow==2.20.0\narch: 90\nwaive: {waive}\n")
    (cell,) = imagesmith("plan", "--matrix", file, "--json").json["cells"]
    assert ("ptx-jit" in [warning["code"] for warning in cell["warnings"]]) == warns
