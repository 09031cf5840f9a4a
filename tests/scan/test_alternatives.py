"""Which of an image's files a program can load, as their exports, kernels and links show it."""

import struct

import pytest

from tests.cli_runner import codes
from tests.scan.made import SAMPLES, kernels, layout, library, oci, tar
from tests.scan.test_packages import SITE, TORCH, package

WITH_TORCH = {f"{SITE}/{path}": data for path, data in package("torch", TORCH, "2.11.0").items()}
BRANCHES = "brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=550,driver<551"
REQUIRE = f"NVIDIA_REQUIRE_CUDA=cuda>=12.8 {BRANCHES}"


@pytest.fixture
def image(tmp_path):
    def make(*layers, **config):
        (tmp_path / "image.tar").write_bytes(tar(layout(oci(*layers, **config))))
        return tmp_path / "image.tar"

    return make


def installed(name, files):
    return {f"{SITE}/{path}": data for path, data in package(name, files).items()}


def build(targets, kernel="add", export="launch", **options):
    return library(kernels(targets, kernel), exports=[export], **options)


@pytest.mark.parametrize("base", [{}, WITH_TORCH])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("app/sm80/_C.so", "app/sm90/_C.so"),
        ("app/k_old.so", "app/k_new.so"),
        ("opt/legacy/libslow.so", "srv/x/y/libfast.so"),
    ],
)
def test_builds_of_one_library_are_found_wherever_they_lie(scan, image, base, old, new):
    report = scan(image(base, {old: build("80"), new: build("90")}), arch="80,90,120")
    assert list(report["archs"].values()) == ["native", "native", "unsupported"]


def test_names_that_differ_only_by_an_arch_are_the_same(scan, image):
    old = build("80", "gemm_sm80", "PyInit_old_ampere")
    new = build("90", "gemm_sm90", "PyInit_old_hopper")
    assert scan(image({"a/x.so": old, "b/y.so": new}), arch="80,90")["verdict"] == "native"


@pytest.mark.parametrize(
    "files",
    [
        # Two modules with one name, two plugins of one program, and two users of one kernel.
        {
            "a/_C.so": build("80", "nms", "PyInit__C"),
            "b/_C.so": build("90", "roi", "PyInit__C"),
        },
        {"app/blur.so": build("80", "blur"), "app/scale.so": build("90", "scale")},
        {"app/a.so": build("80", export="sort"), "app/b.so": build("90", export="search")},
        # A build for the CPU.
        {"a/k.so": build("80"), "b/k.so": library(exports=["launch"], needs=["libcudart.so.13"])},
        # The program links to the old build.
        {
            "app/libold.so": build("80"),
            "app/libnew.so": build("90"),
            "app/server": library(needs=["libold.so"]),
        },
        # The new build was never put in place.
        {"app/_C.so": build("80"), "app/build/_C.so": build("90")},
        # Each package loads its own copy.
        installed("a", {"a/k.so": build("80")}) | installed("b", {"b/k.so": build("90")}),
    ],
)
def test_a_file_that_only_looks_alike_does_not_stand_in(scan, image, files):
    report = scan(image(WITH_TORCH, files))
    assert (report["verdict"], codes(report)) == ("unsupported", ["arch-not-built"])


def test_the_loaders_path_decides_between_copies(scan, image):
    files = {"a/libk.so": build("80"), "b/libk.so": build("90")}
    files["usr/bin/server"] = library(needs=["libk.so"])
    assert scan(image(files, env=["LD_LIBRARY_PATH=/a"]))["verdict"] == "unsupported"
    assert scan(image(files, env=["LD_LIBRARY_PATH=/b"]))["verdict"] == "native"


@pytest.mark.parametrize(("arch", "driver"), [(70, "535"), (90, "535"), (90, "580"), (120, "580")])
def test_a_server_with_a_folder_for_each_cuda(scan, image, arch, driver):
    files = {"usr/bin/ollama": library()}
    for major, targets in (("12", "70 80 90"), ("13", "75 80 90 120")):
        folder, cublas = f"usr/lib/ollama/cuda_v{major}", f"libcublas.so.{major}"
        files[f"{folder}/{cublas}"] = library(targets, soname=cublas)
        files[f"{folder}/libggml-cuda.so"] = build(targets, needs=[cublas])
    report = scan(image(files), "--driver", driver, arch=arch)
    assert (report["verdict"], report["findings"]) == ("native", [])


@pytest.mark.parametrize(
    ("name", "targets", "verdict"),
    [
        ("k_turing.so", "75", "native"),
        ("k_blackwell.so", "100 120", "native"),
        ("k_blackwell.so", "80", "unsupported"),
        ("maxwell_solver.so", "80", "unsupported"),
    ],
)
def test_a_name_excuses_a_file_only_if_its_code_agrees(scan, image, name, targets, verdict):
    files = {"app/main.so": build("90"), f"app/{name}": build(targets, "gemm", "fast")}
    assert scan(image(WITH_TORCH, files))["verdict"] == verdict


def test_what_cmake_leaves_of_its_compiler_test(scan, image):
    folder = "app/build/CMakeFiles/4.5.2/CompilerIdCUDA"
    files = {
        "app/server": build("90"),
        f"{folder}/a.out": library(kernels("75")),
        f"{folder}/tmp/a_dlink.sm_75.cubin": (SAMPLES / "empty-75.cubin").read_bytes(),
    }
    report = scan(image(files))
    assert (report["verdict"], report["findings"]) == ("native", [])


def test_a_library_of_nvidias_with_only_a_stub(scan, image):
    files = {"lib/libnppc.so.12": library(kernels("52")), "lib/libnpps.so.12": library("90")}
    assert scan(image(files))["verdict"] == "native"
    files["lib/libnppc.so.12"] = library(kernels("52", "convert"))
    assert scan(image(files))["verdict"] == "unsupported"


def test_a_package_whose_only_gpu_library_is_among_its_samples(scan, image):
    other = installed("other", {"other/a.so": library("90", "100")})
    target = image(WITH_TORCH, other, installed("ops", {"ops/samples/k.so": build("80")}))
    report = scan(target, arch="100,90")
    assert report["archs"]["90"] == "native"
    assert codes(scan(target)) == ["package-unusable", "partial-code"]
    assert scan(target, "--extension", "ops")["verdict"] == "unsupported"
    assert "package-unusable" not in codes(scan(target, "--waive", "package:ops"))


def test_a_sample_that_the_package_links_to_counts(scan, image):
    files = {"ops/_C.so": library(needs=["libk.so"]), "ops/samples/libk.so": build("80")}
    assert scan(image(WITH_TORCH, installed("ops", files)))["verdict"] == "unsupported"


@pytest.mark.parametrize(
    ("path", "verdict"),
    [("ops_ep/_C.so", "native"), ("ops/ep.so", "unsupported"), ("ep.so", "unsupported")],
)
def test_only_a_part_outside_the_main_module_may_need_a_newer_gpu(scan, image, path, verdict):
    files = {"ops/_C.so": build("80 90"), path: build("90", "dispatch", "ep")}
    assert scan(image(WITH_TORCH, installed("ops", files)), arch=80)["verdict"] == verdict


@pytest.mark.parametrize(
    ("defined_by", "verdict"),
    [("libnvJitLink.so.12", "native"), ("libown.so", "native"), ("", "unsupported")],
)
def test_a_function_that_nvidias_library_lacks(scan, image, defined_by, verdict):
    function, linker = "__nvJitLinkComplete_12_4", "libnvJitLink.so.12"
    exports = {linker: ["__nvJitLinkComplete_12_1"], "libown.so": ["main"], "": []}
    exports[defined_by].append(function)
    files = {
        f"lib/{linker}": library(soname=linker, exports=exports[linker]),
        "lib/libown.so": library("90", exports=exports["libown.so"]),
        "app/server": library("90", needs=[linker, "libown.so"], imports=[function]),
    }
    assert scan(image(files))["verdict"] == verdict


@pytest.mark.parametrize(("more", "verdict"), [([], "unsupported"), (["nvrtcGetCUBIN"], "native")])
def test_ptx_from_nvrtc_needs_a_driver_that_is_as_new(scan, image, more, verdict):
    files = {
        "lib/libnvrtc.so.12": library(soname="libnvrtc.so.12"),
        "lib/libnvrtc-builtins.so.12.6": library(),
        "app/sim": library("75", needs=["libnvrtc.so.12"], imports=["nvrtcGetPTX", *more]),
    }
    assert scan(image(files), "--driver", "550", arch=75)["verdict"] == verdict


def test_a_jit_waiver_is_for_one_packages_ptx(scan, image):
    slow = installed("slow", {"slow/_C.so": library("80 ptx80@8.7")})
    target = image(WITH_TORCH, slow)
    assert "--waive jit:slow" in scan(target)["findings"][0]["remedy"]
    report = scan(target, "--waive", "jit:Slow")
    assert (report["code"], codes(report), report["driver_floor"]) == (0, ["jit-waived"], "570.26")
    assert scan(target, "--waive", "jit:slow", arch=75)["verdict"] == "unsupported"
    assert scan(target, "--waive", "jit:slow", "--driver", "550")["verdict"] == "unsupported"
    assert scan(target, "--waive", "jit:torch")["verdict"] == "jit-only"
    assert scan(target, "--waive", "jit:")["code"] == 2


@pytest.mark.parametrize("compat", [{}, {"usr/local/cuda/compat/libcuda.so.570.124.06": library()}])
@pytest.mark.parametrize(
    ("gpus", "verdict"),
    [
        ("T4@535,L4@550,A10G@535,V100@550,A100@535", "native"),
        ("T4@545", "unsupported"),
        ("RTX4090@550", "unsupported"),
        ("75@535", "unsupported"),
        ("L4@550,RTX4090@550", "unsupported"),
    ],
)
def test_the_drivers_that_a_base_admits(scan, image, compat, gpus, verdict):
    target = image(compat, {"app/server": library("70 80")}, env=[REQUIRE])
    assert scan(target, arch=gpus)["verdict"] == verdict


def with_note(branches):
    """A libcuda whose section for fatbins is turned into its note on forward compatibility."""
    note = b'NVIDIA Corporation\0{"format":1,"driver":%s,"device":[1,2]}' % branches
    data = bytearray(library(note) + b"\0.note.cuda.fwd_compatibility\0")
    table = struct.unpack_from("<Q", data, 40)[0]
    struct.pack_into("<QQ", data, table + 2 * 64 + 24, table + 3 * 64, 30)
    return bytes(data)


@pytest.mark.parametrize(
    ("libcuda", "gpu", "verdict"),
    [
        (library(), "T4@535", "native"),
        (library(), "RTX4090@535", "unsupported"),
        (with_note(b"[545, 550]"), "T4@545", "native"),
        (with_note(b"[545, 550]"), "T4@535", "unsupported"),
    ],
    ids=range(4),
)
def test_the_compatibility_driver_of_ngc(scan, image, libcuda, gpu, verdict):
    files = {
        "usr/local/cuda/compat/lib.real/libcuda.so.580.82.07": libcuda,
        "usr/local/cuda/lib64/libcudart.so.13": library(soname="libcudart.so.13"),
        "app/server": library("75 80", needs=["libcudart.so.13"]),
    }
    target = image(files, env=["NVIDIA_REQUIRE_CUDA=cuda>=9.0"])
    assert scan(target, arch=gpu)["verdict"] == verdict
