"""An answer is held against the facts, and the facts answer where the log does not."""

import pytest

from tests.cli_runner import codes
from tests.diagnose.explain.cases import GONE, ILLEGAL, NO_IMAGE, NO_PTX, NVCC, TRACE

NEWER_DRIVER = "CUDA error 36: API call is not supported in the installed CUDA driver\n"
REFUSED = "nvcc fatal   : Unsupported gpu architecture 'compute_{}'"
FAILED = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"
IN_PACKAGE = TRACE + '  File "/v/lib/python3.12/site-packages/{}/ops.py", line 3, in run\n'
AMPERE = "RuntimeError: FlashAttention only supports Ampere GPUs or newer."
NO_BF16 = "ValueError: Your setup doesn't support bf16"
NO_DECODER = GONE.format("libnvcuvid.so.1")
NO_HANDLE = "Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR"
NO_GPU = "E cuda_driver.cc:1] failed call to cuInit: CUDA_ERROR_NO_DEVICE\n"


def first_of(fields):
    finding = fields["findings"][0]
    return f"{finding['code']} {finding['confidence']}"


@pytest.mark.parametrize(
    ("log", "flags", "answer"),
    [
        (NEWER_DRIVER, "", "driver-too-old certain"),
        (NEWER_DRIVER + "CUDA Toolkit 12.8, Driver 12.2", "", "driver-too-old certain"),
        (NEWER_DRIVER + "CUDA Toolkit 12.8, Driver 13.0", "", "known-bug likely"),
        (NEWER_DRIVER, "--cuda 12.4 --driver 570", "driver-mismatch possible"),
        (
            NEWER_DRIVER + NVCC.format("11.8"),
            "--framework torch --driver 535",
            "driver-too-old likely",
        ),
        ("unsatisfied condition: cuda>=12.4", "--driver 570", "driver-mismatch possible"),
        (NO_PTX, "--cuda 12.4 --driver 550", "driver-too-old likely"),
        (NO_PTX, "--cuda 12.8 --driver 550", "driver-too-old certain"),
        (REFUSED.format(20), "", "arch-dropped certain"),
        (REFUSED.format(20), "--gpu 'RTX 5090'", "arch-undetected likely"),
        (REFUSED.format(12), "--arch 120", "arch-undetected likely"),
        (AMPERE, "--gpu T4", "not-environment likely"),
        (AMPERE, "--gpu 'RTX 5090'", "arch-not-built likely"),
        (NO_BF16, "--gpu V100", "not-environment certain"),
        (NO_BF16, "--gpu A100", "arch-not-built likely"),
        ("This GPU is too old for this build", "--arch 120", "arch-not-built likely"),
        ("Error: needs compute capability 7.0 or higher", "--arch 61", "arch-dropped likely"),
        ("Error: needs compute capability 7.0 or higher", "--arch 120", "arch-not-built likely"),
        ("It is only supported on CUDA 11.6 and above", "--cuda 11.3", "toolkit-too-old certain"),
        ("It is only supported on CUDA 11.6 and above", "--cuda 12.4", "toolkit-too-old likely"),
        ("Not compiled with GPU support", "", "cpu-only-build certain"),
        (
            "Not compiled with GPU support",
            "--framework torch==2.8.0+cu128",
            "cpu-only-build likely",
        ),
        (
            NVCC.format("12.4") + "gcc (GCC) 11.4.0\nunsupported GNU version!",
            "",
            "host-compiler likely",
        ),
        (GONE.format("libcudart.so.11.0"), "--cuda 11.8", "library-missing certain"),
        (GONE.format("libcutensor.so.2"), "--cuda 12.4", "library-missing likely"),
        ("ImportError: a.so: undefined symbol: my_kernel", "", "library-mismatch likely"),
        (NO_HANDLE, "", "not-environment possible"),
        (NO_HANDLE, "--gpu V100 --cudnn 9.24", "arch-dropped likely"),
        (NO_GPU, "", "gpu-not-visible certain"),
        (NO_GPU + TRACE + "KeyError: 'label'", "", "gpu-not-visible likely"),
        (NO_GPU + TRACE + "Error: Incompatible shapes: [3] vs. [4]", "", "not-environment certain"),
        ("Error: could not determine the compute capability", "", "arch-undetected likely"),
        ("Unknown compute capability. Ensure Gizmo with CUDA support", "", "cpu-only-build likely"),
        ("RuntimeError: size mismatch, m1: [2 x 3], m2: [4 x 5]", "", "not-environment certain"),
        ("Error: struct size mismatch", "", "not-environment likely"),
        ("CMake Error: CUDA is required to build Gizmo", "", "library-missing likely"),
        (NO_GPU + ILLEGAL, "", "gpu-not-visible possible"),
    ],
)
def test_the_facts_decide_the_answer_and_how_sure_it_is(explain, log, flags, answer):
    assert first_of(explain(log, flags)) == answer


def test_a_driver_that_is_new_enough_is_not_called_old(explain):
    fields = explain(NEWER_DRIVER + "CUDA Toolkit 12.8, Driver 13.0")
    assert "driver-too-old" not in codes(fields)
    assert [quote["line"] for quote in fields["findings"][0]["evidence"]] == [1, 2]


def test_an_error_that_shows_there_is_no_ptx_rules_out_a_slow_start(explain):
    assert "ptx-jit" not in codes(explain(NO_IMAGE, "--gpu A100 --cuda 10.1"))


def test_no_cuda_is_advised_that_lacks_the_gpu(explain):
    log = "nvcc -gencode arch=compute_20,code=sm_121 -c a.cu\n" + REFUSED.format(20)
    (mangled,) = explain(log)["findings"]
    assert mangled["code"] == "arch-undetected" and "=121" in mangled["remedy"]
    (dropped,) = explain(REFUSED.format(35), "--gpu 'RTX 4090' --cuda 12.4")["findings"]
    assert dropped["code"] == "arch-dropped" and "CUDA" not in dropped["remedy"]


@pytest.mark.parametrize(
    ("log", "flags", "answer", "words"),
    [
        (FAILED, "--gpu V100 --cudnn 9.24", "arch-dropped likely", "9.24"),
        (ILLEGAL, "--arch 120 --framework torch==2.4.0", "arch-not-built likely", "torch 2.4.0"),
        (
            "xformers==0.0.32.post2\n" + IN_PACKAGE.format("xformers") + NO_IMAGE,
            "--gpu 'GTX 1080'",
            "arch-dropped likely",
            "xformers 0.0.32.post2",
        ),
        (
            IN_PACKAGE.format("bitsandbytes") + "CUDA error: unspecified launch failure",
            "--gpu 'RTX 5090' --framework bitsandbytes==0.43.1",
            "arch-not-built likely",
            "bitsandbytes 0.43.1",
        ),
    ],
)
def test_the_planner_and_the_shipped_scans_are_asked(explain, log, flags, answer, words):
    fields = explain(log, flags)
    assert first_of(fields) == answer and words in fields["findings"][0]["message"]


@pytest.mark.parametrize(
    ("log", "flags"),
    [
        (FAILED, "--gpu A100 --cudnn 9.24"),
        (FAILED, "--gpu V100 --cudnn 9.1"),
        ("xformers==0.0.32.post2\n" + IN_PACKAGE.format("xformers") + ILLEGAL, "--gpu A100"),
        ("xformers==0.0.32.post2\n" + IN_PACKAGE.format("xformers") + "KeyError: 1", "--arch 61"),
    ],
)
def test_a_release_that_fits_or_is_not_involved_is_not_blamed(explain, log, flags):
    assert codes(explain(log, flags)) == []


@pytest.mark.parametrize(
    ("log", "answer", "value"),
    [
        (NO_DECODER, "library-missing likely", "=compute,utility,video "),
        ("[h264_nvenc] Cannot load libnvidia-encode.so.1", "library-missing likely", ",video "),
        ("Could not load libnvoptix.so.1", "library-missing likely", "=compute,utility,graphics "),
        ("vkCreateInstance: ErrorIncompatibleDriver", "library-missing likely", ",graphics "),
        (
            "NVIDIA_DRIVER_CAPABILITIES=compute,graphics\n" + NO_DECODER,
            "library-missing certain",
            "=compute,utility,graphics,video ",
        ),
        (
            "NVIDIA_DRIVER_CAPABILITIES=utility\n" + GONE.format("libcuda.so.1"),
            "gpu-not-visible certain",
            "=compute,utility ",
        ),
        ("NVIDIA_DRIVER_CAPABILITIES=all\n" + NO_DECODER, "library-missing likely", "the host has"),
    ],
)
def test_a_library_of_the_driver_needs_a_capability(explain, log, answer, value):
    fields = explain(log, "--gpu L4")
    assert first_of(fields) == answer and value in fields["findings"][0]["remedy"]
    assert fields["findings"][0]["command"] is None


@pytest.mark.parametrize(
    "log",
    [
        "RuntimeError: Gizmo was built without CUDA",
        "Fatal error: this binary has not been compiled with GPU support.",
        "gizmo isn't built for CUDA",
        "Error: CUDA support is not enabled in this build",
        "ValueError: no GPU backend was built",
        "CUDA Tree Learner was not enabled in this build.",
        "Exception: the GPU backend was not compiled",
        "GPU acceleration was disabled at compile time",
        "Please recompile with -DUSE_CUDA=ON",
        "error: this is a CPU-only build of Gizmo",
        "This version of Gizmo does not support CUDA.",
    ],
)
def test_built_without_cuda_in_any_words(explain, log):
    assert codes(explain(log))[:1] == ["cpu-only-build"]


@pytest.mark.parametrize(
    "log",
    [
        "Gizmo 2.1, built with CUDA 12.4 and GPU support enabled\nFound 1 CUDA device\ndone",
        "health check failed: retrying",
        "open(/data/cuda/a.bin): Invalid argument",
        "typedef cudaError_t status; CUDA_ERROR_CHECK(ok)",
    ],
)
def test_words_that_only_look_like_an_error_of_cuda(explain, log):
    assert codes(explain(log)) == []


@pytest.mark.parametrize(
    ("log", "flags", "code"),
    [
        ("Gizmo has a known issue with this driver", "", "known-bug"),
        ("Abort: 535 is the minimum for the display driver", "", "driver-too-old"),
        ("Check failed: gpu_device_count > 0", "", "gpu-not-visible"),
        ("Meshing needs CUDA, and that is unavailable", "", "cpu-only-build"),
        ("panic: CUDA version 10010 is unsupported", "", "toolkit-too-old"),
        ("The fused kernel is not supported on architecture 60", "", "arch-dropped"),
        ("The fused kernel is not supported on this architecture", "--arch 120", "arch-not-built"),
        ("GizmoError: the mesh library couldn't be loaded, not found", "", "library-missing"),
        ("ERROR: the option `tiles` must be even", "", "not-environment"),
        ("fatal error: custom.h: No such file or directory", "", "not-environment"),
        ("Gizmo has no suitable binary for this card", "", "arch-not-built"),
        ("[Gizmo] resize: not implemented for this device", "", "cpu-only-build"),
        ("a.cc:3: error: no member named 'tile' in 'Mesh'", "", "library-mismatch"),
        ("ERROR: LoadError: DimensionMismatch: 3 and 4", "", "not-environment"),
        ("AttributeError: module 'gizmo' has no attribute 'cudaMalloc'", "", "library-missing"),
        ("GPU support disabled: no devices", "", "gpu-not-visible"),
        ("contract() gave CUTENSOR_STATUS_INVALID_VALUE", "", "not-environment"),
        ("mesh.cc:31: invariant violated: left < right", "", "known-bug"),
        ("VramExhaustedException at frame 3", "", "not-environment"),
        (TRACE + "ImportError: cannot import name 'Pool' from 'gizmo'", "", "library-mismatch"),
    ],
)
def test_an_unknown_error_gets_a_guess_from_its_words(explain, log, flags, code):
    fields = explain("starting\n" + log, flags)
    assert first_of(fields) == f"{code} possible"
    assert fields["findings"][0]["evidence"][0]["line"] == log.count("\n") + 2


def test_no_guess_stands_beside_a_known_error_or_comes_from_a_path(explain):
    assert codes(explain("The driver has a known issue\n" + NO_IMAGE)) == ["arch-not-built"]
    assert codes(explain("wrote /data/gpu/not_found/a.txt\nINFO no GPU timer found")) == []


@pytest.mark.parametrize(
    ("log", "code"),
    [
        ("cuInit(0) failed: unknown error", "gpu-not-visible"),
        ("cudaDeviceSynchronize() failed: unknown error", "not-environment"),
        ("cuMemAlloc failed: CUDA_ERROR_INVALID_VALUE", "not-environment"),
        ("cuDeviceGetAttribute failed: CUDA_ERROR_INVALID_VALUE", "driver-too-old"),
        ("Error: cudaGetDeviceCount failed", "gpu-not-visible"),
        ("in dlib/cuda/data.cpp:201. reason: unknown error", "gpu-not-visible"),
        ("function 'cuCtxCreate_v4' not found", "driver-too-old"),
        ('a.cu(3): error: identifier "cudaMallocAsync" is undefined', "toolkit-too-old"),
        ("Error: NVIDIA Volta (compute capability 7.0) or newer is required", "arch-dropped"),
        ("RuntimeError: \"gizmo_cuda\" not implemented for 'Long'", "not-environment"),
        ("RuntimeError: could not dlopen libcuda.so", "gpu-not-visible"),
        ("/usr/lib/python2.7/a.py\n" + REFUSED.format(70), "toolkit-too-old"),
    ],
)
def test_the_call_that_failed_and_the_age_of_the_stack_count(explain, log, code):
    assert codes(explain(log))[0] == code
