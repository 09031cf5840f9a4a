"""Images as teams deploy them, each beside a plain `docker run` on the GPU."""

import subprocess
import sys
from dataclasses import replace

import pytest

from imagesmith.engine.sandbox_rules import gpu_flags
from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import DRIVER_FOLDER, passthroughs
from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def double(values):
    places = tl.arange(0, 64)
    tl.store(values + places, 2 * tl.load(values + places))

values = torch.arange(64, device="cuda")
double[(1,)](values)
assert values.tolist() == list(range(0, 128, 2))
"""
COMPILED = """
import getpass, os, pwd
print(getpass.getuser(), pwd.getpwuid(os.getuid()), os.path.expanduser("~"))
compiled = torch.compile(lambda x: (x * 3 + 1).sum())
assert compiled(torch.arange(10.0, device="cuda")).item() == 145
"""
CUPY = """
import cupy
square = cupy.ElementwiseKernel("int64 x", "int64 y", "y = x * x", "square")
assert int(square(cupy.arange(10)).sum()) == 285
"""
FILES = {
    "crlf.sh": '#!/bin/sh\r\nexec "$@"\r\n',
    "plain.sh": '#!/bin/sh\nexec "$@"\n',
    "late.py": "import cupy\ncupy.arange(3).sum().item()\nimport fastapi_absent\n",
    "server.py": "import cupy, http.server\ncupy.arange(3).sum().item()\n"
    "http.server.HTTPServer(('', 8000), http.server.SimpleHTTPRequestHandler).serve_forever()\n",
    "kernel.py": TRITON,
    "compiled.py": TRITON + COMPILED,
    "square.py": CUPY,
    "loads.py": "import torch\ntorch.ops.load_library('/app/ext.so')\n",
}
COPY = ("COPY faults/app /app", "WORKDIR /app")
RESTRICTED = ("--user=12345", "--read-only")


def write_files(folder):
    (folder / "app").mkdir()
    for name, text in FILES.items():
        (folder / "app" / name).write_bytes(text.encode())


@pytest.fixture
def docker_run(gpu_engine):
    """Returns the exit status of a plain run with the GPU."""
    host = find_gpus()
    way = next(passthroughs(host.gpus[0], [*gpu_engine.gpu_modes(), "direct"], host.driver_folder))
    if way.mounts:
        way = replace(way, env={**way.env, "LD_LIBRARY_PATH": DRIVER_FOLDER})
    mounts = [f"--volume={source}:{target}:ro" for target, source in way.mounts.items()]
    start = [gpu_engine.program(), "run", "--rm", "--network=none", *gpu_flags(way), *mounts]

    def run(*words):
        ran = subprocess.run([*start, *words], capture_output=True, text=True, timeout=300)
        print("plain run:", *words, ran.returncode, ran.stderr[-600:], file=sys.stderr)
        return ran.returncode

    return run


@pytest.mark.parametrize(
    ("name", "lines", "code"),
    [
        ("crlf", ["RUN chmod +x crlf.sh", 'ENTRYPOINT ["/app/crlf.sh"]'], "cannot-start"),
        ("no-execute-bit", ['ENTRYPOINT ["/app/plain.sh"]'], "cannot-start"),
        ("import-after-gpu-work", ['CMD ["python", "late.py"]'], "import-failed"),
    ],
)
def test_a_command_that_cannot_start(derive, docker_run, keep, name, lines, code):
    image = derive(*COPY, *lines, prepare=write_files, framework="cupy", suffix=name)
    result = keep(f"deployed-{name}", imagesmith("certify", image, "--json").result)
    assert docker_run(image) != 0
    assert (result["verdict"], codes(result)[0], result["certified_tags"]) == ("failed", code, [])


def test_a_server_that_keeps_running(derive, keep):
    lines = (*COPY, 'ENTRYPOINT ["python", "server.py"]')
    image = derive(*lines, prepare=write_files, framework="cupy")
    result = keep("deployed-server", imagesmith("certify", image, "--json").result)
    assert result["verdict"] == "certified"
    assert "with the GPU, was still running" in result["covers"]["start"]


def test_a_user_with_no_home_cannot_run_triton(derive, docker_run, keep):
    """Without its start-up file, the image is like one that somebody else has built."""
    lines = (*COPY, "RUN rm /opt/venv/lib/python3/site-packages/any-user.pth", "USER nobody")
    image = derive(*lines, prepare=write_files)
    ran = imagesmith("certify", image, "--json", "--", "python", "kernel.py")
    result = keep("deployed-nobody", ran.result)
    assert docker_run(image, "python", "kernel.py") != 0
    assert result["verdict"] == "failed"
    assert "/nonexistent" in result["findings"][0]["message"]


def test_an_extension_that_is_loaded_later(derive, docker_run, keep, arch):
    def prepare(folder):
        write_files(folder)
        (folder / "gone.cpp").write_text("namespace c10 { void gone(); } void f() { c10::gone(); }")
        nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-arch=sm_{arch}", "scan.cu", "gone.cpp"]
        subprocess.run([*nvcc, "-o", "app/ext.so"], cwd=folder, check=True)

    image = derive(*COPY, prepare=prepare)
    result = keep("deployed-extension", imagesmith("certify", image, "--json").result)
    assert docker_run(image, "python", "loads.py") != 0
    assert (result["verdict"], codes(result)[0]) == ("failed", "abi-mismatch")


@pytest.mark.parametrize(("framework", "script"), [("torch", "compiled.py"), ("cupy", "square.py")])
def test_our_images_run_as_any_user_on_a_read_only_root(
    derive, docker_run, keep, framework, script
):
    image = derive(*COPY, prepare=write_files, framework=framework, suffix=framework)
    ran = imagesmith("certify", image, "--json", *RESTRICTED, "--", "python", script)
    result = keep(f"deployed-restricted-{framework}", ran.result)
    assert docker_run(*RESTRICTED, "--tmpfs=/tmp:exec", image, "python", script) == 0
    assert result["verdict"] == "certified"
    assert "as user 12345, on a read-only root, exited with 0" in result["covers"]["start"]
