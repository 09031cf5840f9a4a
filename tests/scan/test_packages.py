"""Everything that is installed counts: faults that pass for healthy, and the reverse."""

import pytest

from tests.cli_runner import codes
from tests.scan.made import SAMPLES, kernels, layout, library, oci, tar, write

SITE = "opt/venv/lib/python3.12/site-packages"
ARM = 183
TORCH = {
    "torch/version.py": b"cuda: Optional[str] = '13.0'\n",
    "torch/lib/libtorch_cpu.so": library(),
    "torch/lib/libtorch_cuda.so": library("75 80 90 100 120"),
    "nvidia/lib/libcudart.so.13": library(soname="libcudart.so.13"),
    "nvidia/lib/libcublas.so.13": library(soname="libcublas.so.13"),
}
BITSANDBYTES = {
    "bitsandbytes/libbitsandbytes_cuda126.so": library("80 90", needs=["libcudart.so.12"]),
    "bitsandbytes/libbitsandbytes_cuda130.so": library("90 100", needs=["libcudart.so.13"]),
    "bitsandbytes/libbitsandbytes_cuda132.so": library("90 100 120", needs=["libcudart.so.13"]),
}
ONNXRUNTIME = {"onnxruntime/__init__.py": b"gpu", "onnxruntime/capi/cuda.so": library("90")}


def package(name, files, version="1.0", requires=()):
    sizes = {path: len(data) if isinstance(data, bytes) else 99 for path, data in files.items()}
    record = "".join(f"{path},sha256=x,{size or 99}\n" for path, size in sizes.items())
    metadata = "".join([f"Version: {version}\n", *(f"Requires-Dist: {r}\n" for r in requires)])
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    return files | {f"{info}/RECORD": record.encode(), f"{info}/METADATA": metadata.encode()}


@pytest.fixture
def image(tmp_path):
    """Each package is a layer on top of torch."""

    def make(*packages, system=None, **config):
        every = (package("torch", TORCH, "2.11.0"), *packages)
        layers = [{f"{SITE}/{path}": data for path, data in each.items()} for each in every]
        (tmp_path / "image.tar").write_bytes(tar(layout(oci(system or {}, *layers, **config))))
        return tmp_path / "image.tar"

    return make


@pytest.mark.parametrize(
    ("name", "files", "code", "words"),
    [
        ("ops", {"ops/_C.so": (SAMPLES / "sass80.so").read_bytes()}, "arch-not-built", "sm_80"),
        ("ops", {"ops/ops_sm80.so": library("80")}, "arch-not-built", "sm_80"),
        ("ops", {"ops/_C.so": library("90", machine=ARM)}, "platform-unsupported", "arm64"),
        (
            "ops",
            {"ops/_C.so": library(needs=["libcudart.so.12"])},
            "library-missing",
            "only libcudart.so.13",
        ),
        ("ops", {"ops/a.so": library("90"), "ops/b.so": b""}, "library-missing", "is empty"),
        ("torch", {"torch/lib/libtorch_cuda.so": b""}, "library-missing", "is empty"),
        ("torch", {"torch/lib/libtorch_cuda.so": ("symlink", "/gone")}, "library-missing", "/gone"),
        (
            "ctranslate2",
            {"ctranslate2.libs/libctranslate2.so.4": library("90", outside=b"libcublas.so.12\0")},
            "library-missing",
            "opens libcublas.so.12",
        ),
        (
            "onnxruntime-gpu",
            {"onnxruntime/capi/libonnxruntime_providers_cuda.so": library("90")},
            "library-missing",
            "opens libcudnn",
        ),
    ],
)
def test_a_broken_package_is_named_and_can_be_waived(scan, image, name, files, code, words):
    target = image(package(name, files))
    for _ in ("from the layers", "from the cache"):
        report = scan(target)
        finding = report["findings"][0]
        assert (report["verdict"], report["code"], finding["code"]) == ("unsupported", 1, code)
        assert finding["message"].startswith(f"{name}: ") and words in finding["message"]
        assert f"--waive package:{name}" in finding["remedy"]
    assert scan(target, "--waive", f"package:{name.upper()}")["findings"] == []


@pytest.mark.parametrize(
    "files",
    [
        {"lib/tests/data/a.ptx": (SAMPLES / "kernel80.ptx").read_bytes()},
        {"lib/data/a.ptx": (SAMPLES / "kernel80.ptx").read_bytes()},
        {"lib/a.so": library("90"), "lib/tests/old.so": library("52", needs=["libcudart.so.11.0"])},
        {"lib/x86_64/a.so": library("90"), "lib/aarch64/a.so": library("90", machine=ARM)},
        {"lib/a_sm80.so": library("80"), "lib/a_sm90.so": library("90")},
        {"lib/cu12/a.so": library("90", needs=["libcudart.so.12"]), "lib/cu13/a.so": library("90")},
        {"lib/a.so": library("90"), "lib/tf.so": library("80", needs=["libtensorflow_cc.so.2"])},
    ],
)
def test_what_is_never_loaded_does_not_count(scan, image, files):
    report = scan(image(package("lib", files)))
    assert (report["verdict"], report["findings"]) == ("native", [])


@pytest.mark.parametrize("cache", ["root/.cache/uv/a", "home/.cache/uv/a"])
def test_a_file_in_an_installers_cache_counts_if_it_is_linked_to(scan, image, cache):
    system = {f"{cache}/ops/_C.so": library("80")}
    assert scan(image(system=system))["findings"] == []
    linked = package("ops", {"ops/_C.so": ("symlink", f"/{cache}/ops/_C.so")})
    assert codes(scan(image(linked, system=system))) == ["arch-not-built"]


def test_numbered_parts_are_no_variants(scan, image):
    files = {"a/ops_pt1.so": library("90"), "a/ops_pt2.so": library("80")}
    assert scan(image(package("a", files)))["verdict"] == "unsupported"


def test_a_variant_for_another_python_does_not_stand_in(scan, image):
    files = {"a/_C.cpython-311.so": library("90"), "a/_C.cpython-312.so": library("80")}
    assert scan(image(package("a", files)))["verdict"] == "unsupported"


@pytest.mark.parametrize(
    ("env", "arch", "findings"),
    [
        ([], 100, []),
        ([], 120, ["arch-not-built"]),  # the library for CUDA 13.2 has it, and is not loaded
        (["BNB_CUDA_VERSION=132"], 120, []),
        (["BNB_CUDA_VERSION=126"], 90, ["library-missing"]),
        (["BNB_CUDA_VERSION=131"], 90, ["library-mismatch"]),
    ],
)
def test_bitsandbytes_loads_the_library_for_torchs_cuda(scan, image, env, arch, findings):
    report = scan(image(package("bitsandbytes", BITSANDBYTES), env=env), arch=arch)
    assert (codes(report), report["code"]) == (findings, int(bool(findings)))


def test_a_wheel_alone_is_native_if_a_variant_fits(scan, tmp_path):
    (tmp_path / "wheel.tar").write_bytes(tar(package("bitsandbytes", BITSANDBYTES)))
    report = scan(tmp_path / "wheel.tar", arch=120)
    assert report["verdict"] == "native" and "cuda132.so fits" in report["findings"][0]["message"]
    assert scan(tmp_path / "wheel.tar", arch=75)["verdict"] == "unsupported"


def test_vllm_uses_flash_attention_2_only_on_some_archs(scan, image):
    files = {
        "vllm/_C.so": library(kernels("75 80 90 120", "norm"), kernels("75", "marlin_gemm")),
        "vllm/_vllm_fa2_C.so": library("80 ptx80"),
        "vllm/_vllm_fa3_C.so": library("90a"),
    }
    report = scan(image(package("vllm", files)), arch="75,80,90,120")
    assert list(report["archs"].values()) == ["native", "native", "native", "jit-only"]
    assert codes(report) == ["ptx-jit"]


def test_a_cpu_twin_matters_if_it_came_last(scan, image):
    gpu = package("onnxruntime-gpu", ONNXRUNTIME)
    cpu = package("onnxruntime", {"onnxruntime/__init__.py": b"for the cpu"})
    report = scan(image(gpu, cpu))
    assert (report["verdict"], codes(report)) == ("unsupported", ["cpu-only-build"])
    assert scan(image(cpu, gpu))["findings"] == []


def test_cpu_only_torch_beside_a_native_library(scan, tmp_path):
    files = {"torch/lib/libtorch_cpu.so": library(), "ops/_C.so": library("90")}
    report = scan(write(tmp_path / "venv", files))
    assert (report["verdict"], codes(report)) == ("unsupported", ["cpu-only-build"])


def test_a_folder_of_build_output_leaves_its_libraries_to_others(scan, tmp_path):
    report = scan(write(tmp_path / "out", {"a.so": library("90", needs=["libcudart.so.13"])}))
    assert (report["verdict"], codes(report)) == ("native", ["library-missing"])


def test_an_image_for_another_platform(scan, image):
    report = scan(image(architecture="arm64"), "--platform", "linux/amd64")
    assert (report["code"], codes(report)[0]) == (1, "platform-unsupported")


def test_an_unknown_library_that_names_an_absent_one_is_a_warning(scan, image):
    report = scan(image(package("a", {"a/a.so": library("90", outside=b"libcufft.so.11\0")})))
    assert (report["verdict"], codes(report)) == ("native", ["library-missing"])


def test_requirements_that_conflict(scan, image):
    wanted = ["torch==2.9.*", "absent", "nvidia-cublas", 'old; python_version < "3.9"', "!"]
    report = scan(image(package("a", {}, requires=[*wanted, 'more; extra == "all"'])))
    (finding,) = report["findings"]
    assert (report["verdict"], finding["code"]) == ("native", "requirement-conflict")
    assert finding["message"].endswith("2.9.* (there is 2.11.0), absent (it is not installed).")


@pytest.mark.parametrize(
    ("env", "floor"),
    [
        ([], None),
        (["NVIDIA_REQUIRE_CUDA=cuda>=12.8 brand=tesla,driver>=535,driver<536"], "570"),
        (["NVIDIA_REQUIRE_CUDA=cuda>=12.8", "NVIDIA_DISABLE_REQUIRE=true"], None),
    ],
)
def test_the_floor_of_the_base(scan, image, env, floor):
    report = scan(image(env=env), "--driver", "550", arch=75)
    assert (report["driver_floor"].startswith("570"), report["code"]) == (bool(floor), bool(floor))


def test_the_floor_of_a_package_with_the_static_runtime(scan, image):
    target = image(package("ops", {"ops/_C.so": (SAMPLES / "zstd.so").read_bytes()}))
    report = scan(target, "--driver", "535")
    assert (report["driver_floor"][:3], codes(report)) == ("580", ["driver-too-old"])


NCCL = {"usr/lib/libnccl.so.2": library()}
VERBS = {"usr/lib/libibverbs.so.1": library(), "usr/lib/libibverbs/libmlx5-rdmav34.so": library()}


@pytest.mark.parametrize(
    ("config", "packages", "words"),
    [
        ({"env": ["CUDA_LAUNCH_BLOCKING=1"]}, [], "CUDA_LAUNCH_BLOCKING=1"),
        ({"env": ["CUDA_LAUNCH_BLOCKING=0", "NCCL_IB_DISABLE=0"]}, [], None),
        ({"env": ["TRITON_INTERPRET=1"]}, [], "on the CPU"),
        ({"system": NCCL}, [], "no libibverbs"),
        ({"system": NCCL | {"usr/lib/libibverbs.so.1": library()}}, [], "no drivers"),
        ({"system": NCCL | VERBS}, [], None),
        ({}, [package("xformers", {}), package("mslk", {}, "0.0.0")], "fused attention"),
        ({}, [package("xformers", {}), package("mslk", {})], None),
    ],
)
def test_slow_paths(scan, image, config, packages, words):
    report = scan(image(*packages, **config))
    assert (report["verdict"], codes(report)) == ("native", ["slow-path"] * bool(words))
    assert all(words in finding["message"] for finding in report["findings"])
