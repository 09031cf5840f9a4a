"""Files that a program chooses among, files that nothing loads, and the JIT waiver."""

import shutil
import subprocess

import pytest

from tests.cli_runner import imagesmith
from tests.gpu.conftest import own_codes
from tests.gpu.test_packages import SITE
from tests.scan.made import SAMPLES

pytestmark = pytest.mark.gpu

# Loads each library that it is given, and checks the running sum that each one computes.
PROGRAM = """
import ctypes, sys, torch

values = torch.ones(4, dtype=torch.int64, device="cuda")
assert (values + values).sum().item() == 8
for path in sys.argv[1:]:
    run_scan = ctypes.CDLL(path.lstrip("-")).run_scan
    if path.startswith("-"):  # it is only loaded
        continue
    run_scan.restype = ctypes.c_char_p
    sums = torch.zeros_like(values)
    error = run_scan(*map(ctypes.c_void_p, (values.data_ptr(), sums.data_ptr(), 4)))
    assert (error, sums.tolist()) == (None, [1, 2, 3, 4]), error
"""
OLD = "arch=compute_75,code=sm_75"
OLD_WITH_PTX = "arch=compute_75,code=[sm_75,compute_75]"  # as CTranslate2 is for an H100
ONLY_PTX = "arch=compute_75,code=compute_75"


def compile_libraries(folder, gencodes):
    """Compiles scan.cu below `folder`/root, once for each path."""
    for path, gencode in gencodes.items():
        library = folder / "root" / path.lstrip("/")
        library.parent.mkdir(parents=True, exist_ok=True)
        nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-gencode={gencode}"]
        subprocess.run([*nvcc, folder / "scan.cu", "-o", library], check=True)
    (folder / "root/app").mkdir(parents=True, exist_ok=True)
    (folder / "root/app/run.py").write_text(PROGRAM)


def leave_cmake_folder(folder):
    """Adds the files with GPU code that CMake's compiler test leaves behind."""
    test = folder / "root/app/build/CMakeFiles/4.5.2/CompilerIdCUDA"
    (test / "tmp").mkdir(parents=True)
    (test / "id.cu").write_text("int main() { return 0; }\n")
    subprocess.run(["nvcc", "-arch=sm_75", "id.cu"], cwd=test, check=True)
    shutil.copy(SAMPLES / "empty-75.cubin", test / "tmp/CMakeCUDACompilerId.sm_75.cubin")


def remarks(result):
    """The codes of the findings. The program does so little that the GPU may be called idle."""
    return [code for code in own_codes(result) if code != "gpu-idle"]


def certify(image, *flags, libraries=()):
    command = ["--", "python", "/app/run.py", *libraries]
    result = imagesmith("certify", image, "--json", *flags, *command).result
    print(result["verdict"], *result["findings"], sep="\n  ")
    return result


def test_a_program_takes_the_build_for_its_gpu(derive, arch):
    own = f"/app/sm{arch}/_C.so"

    def prepare(folder):
        native = f"arch=compute_{arch},code=sm_{arch}"
        compile_libraries(folder, {own: native, "/app/sm75/_C.so": OLD, "/opt/x/k_old.so": OLD})
        leave_cmake_folder(folder)

    image = derive("COPY faults/root /", prepare=prepare)
    result = certify(image, libraries=[own])
    assert (result["verdict"], remarks(result)) == ("certified", ["runtime-ptx"])
    result = certify(image, libraries=["-/opt/x/k_old.so"])
    assert (result["verdict"], own_codes(result)[0]) == ("failed", "arch-not-built")


def test_a_package_that_cannot_use_the_gpu_fails_once_it_is_loaded(derive):
    sample = f"{SITE}/ops/samples/scan.so"
    image = derive("COPY faults/root /", prepare=lambda at: compile_libraries(at, {sample: OLD}))
    result = certify(image)
    assert (result["verdict"], own_codes(result)[0]) == ("certified", "package-unusable")
    result = certify(image, libraries=[f"-{sample}"])
    assert (result["verdict"], own_codes(result)[0]) == ("failed", "package-unusable")


def test_the_jit_is_allowed_for_one_package_alone(derive, keep):
    mixed, bare = f"{SITE}/mixed/scan.so", f"{SITE}/bare/scan.so"
    gencodes = {mixed: OLD_WITH_PTX, bare: ONLY_PTX}
    image = derive("COPY faults/root /", prepare=lambda at: compile_libraries(at, gencodes))

    result = certify(image, "--waive", "jit:mixed,jit:bare", libraries=[mixed, bare])
    assert keep("jit-waived", result)["verdict"] == "certified"
    assert {"jit-waived", "runtime-ptx"} == set(remarks(result))
    # The scan leaves `bare` out, so only the watcher can see that it needs the JIT too.
    result = certify(image, "--waive", "jit:mixed,package:bare", libraries=[mixed, bare])
    assert (result["verdict"], own_codes(result)[0]) == ("jit-only", "ptx-jit")
