"""`certify` imports each package with GPU code, here with no GPU. The libraries are real ones."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.cli_runner import codes, imagesmith
from tests.engines import DIST, PYTHON_BASE
from tests.scan.made import fatbin

pytestmark = [pytest.mark.engine, pytest.mark.parametrize("engine", ["docker"], indirect=True)]

LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/kernels.so')"
AFTER_TORCH = "import sys; assert 'torch' in sys.modules and 'tiny' not in sys.modules\n"


@pytest.fixture
def compiled(tmp_path):
    def compile_library(source="", *flags, code="80"):
        (tmp_path / "code").write_bytes(fatbin(*code.split()))
        gpu_code = f'asm(".section .nv_fatbin, \\"a\\"; .incbin \\"{tmp_path}/code\\"; .text");'
        gcc = ["gcc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-Wl,--no-as-needed", *flags]
        text = source + (gpu_code if code else "")
        subprocess.run([*gcc, "-o", tmp_path / "out.so"], input=text.encode(), check=True)
        return (tmp_path / "out.so").read_bytes()

    return compile_library


@pytest.fixture
def certify(engine, with_torch, derive, tmp_path):
    """Certifies an image with torch and these files, by their paths among the packages."""

    def run(files, *flags):
        names = {f"file{number}": path for number, path in enumerate(files)}
        lines = [f"COPY {name} {DIST}/{path}" for name, path in names.items()]
        contents = {name: files[path] for name, path in names.items()}
        image = derive(with_torch(), *lines, files=contents, tag="imagesmith-test:packages")
        return imagesmith("certify", image, "--arch", 80, "--json", *flags).result

    return run


def by_package(result):
    """The code of each finding, by its package."""
    return {f["package"]: f["code"] for f in result["findings"] if f["code"] != "no-gpu"}


def linked_to(compiled, tmp_path, soname):
    (tmp_path / "needed.so").write_bytes(compiled("", f"-Wl,-soname,{soname}", code=""))
    return compiled("", tmp_path / "needed.so")


def test_each_broken_package_is_named(certify, compiled, tmp_path):
    undefined = compiled("void gone(void); void run(void) { gone(); }")
    files = {
        "healthy/__init__.py": AFTER_TORCH + LOADS,
        "healthy/kernels.so": compiled(),
        "vision/__init__.py": "raise RuntimeError('operator vision::nms does not exist')",
        "vision/kernels.so": compiled(),
        "quiet/__init__.py": f"try:\n    {LOADS}\nexcept OSError:\n    pass",
        "quiet/kernels.so": undefined,
        "lazy/__init__.py": "",
        "lazy/kernels.so": linked_to(compiled, tmp_path, "libabsent.so.1"),
        "crashing/__init__.py": "import os; os.abort()",
        "crashing/kernels.so": compiled(),
        "needy/__init__.py": "import absent",
        "needy/kernels.so": compiled(),
        "ctranslate2/__init__.py": "",
        "ctranslate2/libctranslate2.so": compiled('const char *name = "libcublas.so.12";'),
        "nvidia/lib/libcublas.so.12": compiled("", "-Wl,-soname,libcublas.so.12", code=""),
    }
    result = certify(files)
    assert result["verdict"] == "failed"
    assert by_package(result) == {
        "vision": "abi-mismatch",
        "quiet": "abi-mismatch",
        "lazy": "library-missing",
        "crashing": "crash",
        "needy": "import-failed",
        "ctranslate2": "library-missing",
    }


def test_a_package_that_needs_a_driver_is_not_broken(certify, compiled, tmp_path):
    on_driver = linked_to(compiled, tmp_path, "libcuda.so.1")
    files = {"eager/__init__.py": LOADS, "lazy/__init__.py": ""}
    result = certify(files | {"eager/kernels.so": on_driver, "lazy/kernels.so": on_driver})
    assert (result["verdict"], by_package(result)) == ("inspected", {"eager": "needs-gpu"})
    covers = {"tested": [], "loaded": ["lazy", "torch"], "scanned": ["eager"], "left_out": []}
    assert result["covers"].pop("start").startswith("`bash`, with no GPU, exited with 0")
    assert result["covers"] == covers | {"workloads": [], "compiles": []}


def test_the_scan_finds_a_symbol_that_this_torch_lacks(certify, compiled, tmp_path):
    c10 = compiled("void _ZN3c103newEv(void) {}", "-Wl,-soname,libc10.so", code="")
    (tmp_path / "libc10.so").write_bytes(c10)
    calling = "void {0}(void); void run(void) {{ {0}(); }}"
    files = {"torch/lib/libc10.so": c10, "torch/lib/libtorch_cuda.so": compiled()}
    for name in ("old", "new"):
        files[f"{name}/a.so"] = compiled(
            calling.format(f"_ZN3c103{name}Ev"), tmp_path / "libc10.so"
        )
    certify(files)
    scanned = imagesmith("scan", "imagesmith-test:packages", "--arch", 80, "--json").json
    assert (scanned["verdict"], by_package(scanned)) == ("unsupported", {"old": "abi-mismatch"})
    assert "undefined symbol c10::old" in scanned["findings"][0]["message"]


def test_a_twin_package_for_another_cuda_need_not_import(certify, compiled, tmp_path):
    (tmp_path / "runtime.so").write_bytes(compiled("", "-Wl,-soname,libcudart.so.13", code=""))
    files = {"nvidia/lib/libcudart.so.13": (tmp_path / "runtime.so").read_bytes()}
    for major, init in (("12", LOADS), ("13", "")):
        name = f"link_cu{major}"
        files[f"{name}/__init__.py"] = init
        files[f"{name}/kernels.so"] = linked_to(compiled, tmp_path, f"libcudart.so.{major}")
        files[f"{name}-1.0.dist-info/METADATA"] = "Version: 1.0\n"
        files[f"{name}-1.0.dist-info/RECORD"] = f"{name}/kernels.so,,\n"
    result = certify(files | {"torch/version.py": "cuda = '13.0'"})
    assert "link-cu12" not in by_package(result) and "link-cu13" in result["covers"]["loaded"]
    assert result["covers"]["left_out"] == [
        {"package": "link-cu12", "why": "link-cu13 is loaded instead"}
    ]


def test_a_waiver(certify, compiled):
    files = {"old_ops/__init__.py": "import absent", "old_ops/kernels.so": compiled(code="75")}
    refused = certify(files)
    assert refused["verdict"] == "failed"
    assert set(codes(refused)) == {"arch-not-built", "import-failed"}
    again = ("certify", "imagesmith-test:packages", "--arch", 80, "--json")
    waived = imagesmith(*again, "--waive", "package:old_ops").result
    assert (waived["verdict"], codes(waived)) == ("inspected", ["no-gpu", "package-waived"])
    stored = json.loads(Path(waived["certificate"]).read_text())
    assert stored["covers"]["left_out"] == [{"package": "old-ops", "why": "it is waived"}]
    strict = imagesmith(*again, "--waive", "package:old_ops", "--strict").result
    assert (strict["verdict"], codes(strict)[0]) == ("failed", "waiver-refused")


def test_slow_settings_made_at_import(engine, with_torch):
    code = "import os; os.environ['CUDA_LAUNCH_BLOCKING'] = '1'; backends.cudnn.enabled = False"
    result = imagesmith("certify", with_torch(code=code), "--arch", 80, "--json").result
    assert (result["verdict"], codes(result)) == ("inspected", ["no-gpu", *["slow-path"] * 2])


def test_a_matrix_holds_packages_to_its_driver_and_waives_them(engine, derive, index, matrix):
    cuda13 = (Path(__file__).parents[1] / "scan/samples/sass80.so").read_bytes()
    base = derive(PYTHON_BASE, "COPY ops /opt/ops/libops.so", files={"ops": cuda13})
    text = f"frameworks: torch==2.11.0\ncuda: 12.6\narch: 80\nbase: {base}\n"

    def build(more):
        return imagesmith("build", "--matrix", matrix(text + more), "--json").result

    assert build("")["driver_floor"].startswith("580")
    refused = build("driver: 535")
    assert (refused["verdict"], codes(refused)[0]) == ("failed", "driver-too-old")
    waived = build("driver: 535\nwaive: package:opt/ops")
    assert (waived["verdict"], waived["driver_floor"][:3]) == ("inspected", "525")
