"""Published wheels, alone and installed together, judged from the facts that were read in them."""

import tomllib

import pytest

from imagesmith.scan.binary import Binary
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ScanJudge
from imagesmith.scan.listing import Listing, Node
from imagesmith.scan.tree import Tree
from tests.scan import wheel_facts

ARCHS = (70, 75, 80, 86, 89, 90, 100, 120)
LETTERS = {"native": "n", "jit-only": "j", "unsupported": "u", "no-gpu-code": "-", "unknown": "?"}
LABELS = tomllib.loads((wheel_facts.CORPUS / "verdicts.toml").read_text())
SITE = "opt/venv/lib/python3.12/site-packages/"
NAMES = ("cublas", "cuda-cupti", "cuda-nvrtc", "cufft", "cufile", "curand", "cusolver", "cusparse")
NAMES += ("cusparselt-cu13", "nvshmem-cu13")
CUDA_13 = [name for name in LABELS if name.partition("==")[0].removeprefix("nvidia-") in NAMES]
CUDA_13 += ["nvidia-cuda-runtime==13.0.96", "nvidia-nvjitlink==13.4.92"]
CUDA_13 += ["nvidia-cudnn-cu13==9.24.0.43"]
NCCL_12, NCCL_13 = "nvidia-nccl-cu12==2.29.3", "nvidia-nccl-cu13==2.29.7"
TORCH_2_12 = ["torch==2.12.0", *CUDA_13, NCCL_13]
TORCH_2_14 = ["torch==2.14.1", *CUDA_13, "nvidia-nccl-cu13==2.30.7"]
NIXL = ["nixl-cu12==1.5.2", "nixl-cu13==1.5.2"]
FFMPEG_6 = ["libavutil.so.58", "libavcodec.so.60", "libavformat.so.60", "libavdevice.so.60"]
FFMPEG_6 += ["libavfilter.so.9", "libswscale.so.7", "libswresample.so.4"]


def image(*wheels, system=(), is_planned=False, **options):
    """Returns the judge of an image with these wheels, installed in this order."""
    tree = Tree("image", platform="linux/amd64", is_planned=is_planned)
    for name in ("libc.so.6", *system):
        tree.apply(Listing({f"usr/lib/{name}": Node("file", binary=Binary("elf", 1, soname=name))}))
    for wheel in wheels:
        tree.apply(wheel_facts.load(wheel, SITE))
    return ScanJudge(Inventory(tree), **options)


def letters(judge):
    return "".join(LETTERS[judge.on(arch).verdict] for arch in ARCHS)


def codes_about(package, findings):
    return [finding.code for finding in findings if finding.package == package]


@pytest.mark.parametrize("wheel", LABELS)
def test_a_wheel_alone(wheel):
    judge = ScanJudge(Inventory(Tree("package").apply(wheel_facts.load(wheel))))
    warnings = {finding.code for arch in ARCHS for finding in judge.on(arch).warnings}
    label = LABELS[wheel]
    assert letters(judge) == label["verdicts"], label["why"]
    assert sorted(warnings) == label.get("warnings", []), label["why"]


def test_a_runtime_image_with_no_framework():
    assert letters(image(*CUDA_13, NCCL_13, "nvidia-npp-cu12==12.4.1.87")) == "unnnnnnn"


def test_a_stack_like_that_of_vllms_image():
    names = ("vllm", "torchvision", "torchaudio", "torchcodec", "torchao", "torch-c-dlpack-ext")
    names += ("torch-memory-saver", "flashinfer-python", "triton", "bitsandbytes", "cuda-bindings")
    wheels = [wheel for wheel in LABELS if wheel.partition("==")[0] in names]
    assert letters(image(*TORCH_2_14, *NIXL, *wheels)) == "uunnnnnj"


@pytest.mark.parametrize(("arch", "unused"), [(80, ["nixl_ep_cu13"]), (90, [])])
def test_nixl_loads_its_package_for_torchs_cuda(arch, unused):
    report = image(*TORCH_2_12, *NIXL).on(arch)
    assert report.verdict == "native"
    assert sorted(report.unused_modules) == ["nixl_cu12", "nixl_ep_cu12", *unused]
    counting = [judged.file.path for judged in report.files if judged.role != "optional"]
    assert any("nixl_ep_cpp_torch212" in path for path in counting) == (arch == 90)
    assert not any("GPUNETIO" in path for path in counting)  # it needs NVIDIA's DOCA


def test_the_twin_that_the_project_names_counts():
    report = image(*TORCH_2_12, *NIXL, extensions=["nixl-cu12"]).on(90)
    assert "library-missing" in codes_about("nixl-cu12", report.blockers)


@pytest.mark.parametrize(
    ("release", "system", "blockers", "warnings"),
    [
        ("0.9.1", FFMPEG_6, ["abi-mismatch"], []),
        ("0.9.1", [], ["abi-mismatch"], []),
        ("0.10.0", FFMPEG_6, [], []),
        ("0.10.0", [], [], ["package-unusable"]),
    ],
)
def test_torchcodec_beside_torch_2_10(release, system, blockers, warnings):
    report = image("torch==2.10.0", f"torchcodec=={release}", system=system).on(90)
    assert codes_about("torchcodec", report.blockers) == blockers
    assert codes_about("torchcodec", report.warnings) == warnings


@pytest.mark.parametrize(("is_planned", "blockers"), [(False, ["package-unusable"]), (True, [])])
def test_a_named_torchcodec_needs_ffmpeg_once_the_image_is_built(is_planned, blockers):
    wheels = ("torch==2.10.0", "torchcodec==0.10.0")
    report = image(*wheels, is_planned=is_planned, extensions=["torchcodec"]).on(90)
    assert codes_about("torchcodec", report.blockers) == blockers


@pytest.mark.parametrize(
    ("order", "is_planned", "verdict"),
    [
        ([NCCL_13, NCCL_12], False, "unsupported"),
        ([NCCL_12, NCCL_13], False, "native"),
        ([NCCL_13, NCCL_12], True, "unsupported"),
        ([NCCL_12, NCCL_13], True, "native"),  # the order of both builders
    ],
)
def test_two_wheels_that_own_one_library(order, is_planned, verdict):
    report = image("torch==2.12.0", *CUDA_13, *order, is_planned=is_planned).on(90)
    assert (report.verdict, [f.code for f in report.warnings]) == (verdict, ["file-conflict"])
    for finding in report.blockers:
        assert finding.code == "abi-mismatch" and "ncclCommResume" in finding.message
        assert "nvidia-nccl-cu12 and nvidia-nccl-cu13" in finding.message


@pytest.mark.parametrize(("driver", "verdict"), [("550", "unsupported"), ("560.35", "native")])
def test_the_driver_must_read_the_ptx_that_openmm_makes(driver, verdict):
    wheels = ["openmm-cuda-12==8.3.1", "nvidia-cuda-nvrtc-cu12==12.6.85"]
    report = image(*wheels, "nvidia-cufft-cu12==11.3.0.4").on(75, driver, is_data_centre=True)
    assert (report.verdict, report.floors[0].driver) == (verdict, "560.28.03")
    assert all("NVRTC 12.6" in finding.message for finding in report.blockers)


def test_a_waiver_lets_ctranslate2_use_the_jit():
    wheels = ["ctranslate2==4.9.5", "nvidia-cublas-cu12==12.9.3.13"]
    assert image(*wheels).on(90).verdict == "jit-only"
    report = image(*wheels, jit_waived=["ctranslate2"]).on(90)
    assert (report.verdict, codes_about("ctranslate2", report.warnings)[0]) == (
        "native",
        "jit-waived",
    )
    assert {file.package for file in report.jit_files} == {"ctranslate2"}
