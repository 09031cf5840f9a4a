"""Published wheels, about 7 GB. Run them with `scripts/test -m wheels`."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.cli_runner import codes

pytestmark = pytest.mark.wheels

ARCHS = "75,80,86,89,90,100,120"
LETTERS = {"native": "n", "jit-only": "j", "unsupported": "u", "no-gpu-code": "-"}
# The verdicts are model-labelled. corpus/verdicts.toml has the reasons that are not given here.
TABLE = {
    "vllm==0.36.0": "nnnnnnj",
    "vllm==0.26.0": "nnnnnnj",  # sm_120 gets FlashAttention 2, which has only sm_80 code
    "sglang==1.0.1": "-------",
    "sglang-kernel==0.4.10": "unnnnnn",
    "flash-attn-4==4.0.0b43": "-------",  # it compiles its kernels at run time
    "flashinfer-python==0.7.8": "-------",
    "xformers==0.0.36": "-------",
    "bitsandbytes==0.51.0": "nnnnnnn",
    "triton==3.9.0": "nnnnnnn",
    "torchvision==0.29.2": "nnnnnnn",
    "torchaudio==2.11.1": "nnnnnnn",
    "transformer-engine-cu13==2.21.0": "nnnnnnn",
    "onnxruntime-gpu==1.32.0": "nnnnnun",
    "numba-cuda==0.30.4": "-------",
    "xgboost==3.5.0": "nnnnnnn",
    "libcudf-cu13==26.10.2": "nnnnnnn",
    "ctranslate2==4.9.5": "nnnnjnn",
    "faiss-gpu==1.15.1": "nnnnnjj",
    "faiss-gpu-cu12==1.14.1.post1": "nnnnuuu",
    "spconv-cu126==2.3.8": "nnnnnjj",  # it stops at sm_90, with PTX
    "cvcuda-cu12==0.19.0": "nnnnnuu",  # it stops at sm_90, and some kernels have no PTX
    "fbgemm-gpu==1.9.0": "unnnnnu",  # it has 80, 90a and 100f
    "autoawq-kernels==0.0.9": "unnnnuu",  # one of its extensions has only 80 to 90
    "nvidia-dali-cuda130==2.4.0": "nnnnnnn",
    "libcuvs-cu13==26.10.0": "nnnnnnn",
    "torch==2.16.0": "nnnnnnn",
}
TORCH = ["torch==2.16.0", "nvidia-cuda-runtime==13.0.96"]


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """IMAGESMITH_TEST_WHEELS names a folder that keeps them."""
    folder = Path(os.environ.get("IMAGESMITH_TEST_WHEELS") or tmp_path_factory.mktemp("wheels"))
    minors = ("2014", *(f"_2_{minor}" for minor in range(17, 40)))
    flags = ["--no-deps", "--only-binary=:all:", "--python-version=3.12", "--dest", folder]
    flags += [f"--platform=manylinux{minor}_x86_64" for minor in minors]

    def download(requirement):
        pattern = requirement.replace("-", "_").replace("==", "-") + "-*.whl"
        if not any(folder.glob(pattern)):
            pip = [sys.executable, "-m", "pip", "--isolated", "download"]
            subprocess.run([*pip, *flags, requirement], check=True)
        return next(folder.glob(pattern))

    return download


@pytest.fixture(scope="session")
def torch_site(wheel, tmp_path_factory):
    site = tmp_path_factory.mktemp("torch")
    for requirement in TORCH:
        zipfile.ZipFile(wheel(requirement)).extractall(site)
    return site


@pytest.mark.parametrize("requirement", TABLE)
def test_a_wheel_alone(scan, wheel, requirement):
    report = scan(wheel(requirement), arch=ARCHS)
    assert "".join(map(LETTERS.get, report["archs"].values())) == TABLE[requirement]
    assert "partial-code" not in codes(report) or requirement.startswith("vllm")


@pytest.mark.parametrize(
    ("requirements", "arch", "code"),
    [
        ("torchvision==0.26.0", 90, "abi-mismatch"),
        ("torchao==0.9.0", 90, "library-missing"),
        ("onnxruntime-gpu==1.32.0", 90, "library-missing"),
        ("ctranslate2==4.9.5", 80, "library-missing"),
        ("onnxruntime-gpu==1.32.0 onnxruntime==1.32.0", 90, "cpu-only-build"),
        ("faiss-gpu==1.15.1 faiss-cpu==1.16.1", 90, "cpu-only-build"),
        ("faiss-gpu-cu12==1.14.1.post1 faiss-cpu==1.16.1", 80, "cpu-only-build"),
        ("torchvision==0.29.2", 90, None),
    ],
)
def test_beside_torch(scan, wheel, torch_site, tmp_path, requirements, arch, code):
    site = tmp_path / "venv/lib/python3.12/site-packages"
    site.parent.mkdir(parents=True)
    subprocess.run(["cp", "-al", torch_site, site], check=True)
    for requirement in requirements.split():
        zipfile.ZipFile(wheel(requirement)).extractall(site)
    waiver = f"--waive package:{requirements.partition('=')[0]}"
    findings = scan(tmp_path / "venv", arch=arch)["findings"]
    its_own = [finding["code"] for finding in findings if waiver in finding["remedy"]]
    assert code in its_own if code else its_own == []
