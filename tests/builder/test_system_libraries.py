"""The system libraries that wheels link to, and images that run under any user id."""

import json
import subprocess

import pytest

from imagesmith.builder.library_lock import choose_providers
from imagesmith.builder.linked_libraries import missing_libraries, needed_capabilities
from imagesmith.builder.steps import SITE_PACKAGES
from imagesmith.engine.interface import Sandbox
from tests import wheels
from tests.builder.test_build import build
from tests.engines import PYTHON_BASE
from tests.wheels import LINUX

MODULE = ".cpython-312-x86_64-linux-gnu.so"
ANY_USER = """
import ctypes, getpass, os, pwd, sysconfig
ctypes.CDLL(sysconfig.get_path("platlib") + "/viewer/core.abi3.so")
os.makedirs(os.path.expanduser("~/.cache/kernels"))
cache = os.listdir(os.path.expanduser("~/.cache"))
print(getpass.getuser(), pwd.getpwuid(os.getuid()).pw_dir, cache)
"""


def missing(files, system=("libc.so.6",)):
    libraries = {f"{SITE_PACKAGES}/{path}": needs.split() for path, needs in files.items()}
    return missing_libraries(libraries | {f"/usr/lib/{name}": [] for name in system})


def test_what_a_module_needs_through_a_bundled_library_is_missing():
    files = {
        "cv2/cv2.abi3.so": "libQt5Gui-1a.so.5 libc.so.6",
        "cv2/qt/plugins/platforms/libqxcb.so": "libSM.so.6",
        "opencv_python.libs/libQt5Gui-1a.so.5": "libGL.so.1",
        "opencv_python.libs/libxcb-icccm-2b.so.4": "libxcb.so.1",
    }
    assert missing(files) == {"libGL.so.1": ["cv2"]}
    assert missing(files, system=["libc.so.6", "libGL.so.1"]) == {}


def test_a_package_with_no_module_needs_what_its_library_does():
    assert missing({"boost/lib/lib_boost.so": "libgomp.so.1"}) == {"libgomp.so.1": ["boost"]}


@pytest.mark.parametrize(
    "files",
    [
        {f"jit/core{MODULE}": "", f"jit/pool{MODULE}": "libtbb.so.12"},
        {f"mpi/a{MODULE}": "libmpi.so.12", f"mpi/b{MODULE}": "libmpi.so.40"},
        {f"ops/_C{MODULE}": "libcuda.so.1 libcublas.so.12 libtorch_cpu.so libpython3.12.so.1.0"},
        {"comm/libhost.so.3": "", "comm/mpi.so": "libmpi.so.40", "comm/ucx.so": "libucp.so.0"},
    ],
)
def test_optional_parts_and_gpu_libraries_bring_nothing(files):
    assert missing(files) == {}


@pytest.mark.parametrize(
    ("path", "names", "needed"),
    [
        (f"{SITE_PACKAGES}/reader/_C.so", "libcuda.so.1 libnvcuvid.so.1", {"video": "reader"}),
        (f"{SITE_PACKAGES}/tracer/_C.so", "libnvoptix.so", {"graphics": "tracer"}),
        (f"{SITE_PACKAGES}/scene/_C.so", "libEGL.so.1", {"graphics": "scene"}),
        ("/usr/lib/libavcodec.so.60", "libnvidia-encode.so", {"video": "libavcodec.so.60"}),
        ("/usr/lib/libgtk.so.4", "libEGL.so.1", {}),
        (f"{SITE_PACKAGES}/cv2/cv2.abi3.so", "libGL.so.1 libnvidia-ml.so.1", {}),
        (f"{SITE_PACKAGES}/nvidia/lib/libnvjpeg.so.12", "libnvcuvid.so", {}),
    ],
)
def test_a_library_of_the_driver_brings_its_capability(path, names, needed):
    assert needed_capabilities({path: names.split()}) == needed


def test_the_plain_package_on_the_loaders_path_is_chosen():
    lines = [
        "#7 3.1 usr/lib/x86_64-linux-gnu/libGL.so.1 libs/libgl1",
        "#7 3.1 usr/lib/x86_64-linux-gnu/libGL.so.1.7.0 libs/libgl1",
        "usr/lib/x86_64-linux-gnu/primus/libGL.so.1 utils/pl",
        "usr/lib/x86_64-linux-gnu/libcodec.so.5 libs/libcodec-extra5,universe/libs/libcodec5",
    ]
    chosen = choose_providers(lines, ["libGL.so.1", "libcodec.so.5", "libother.so.1"])
    assert chosen == {"libGL.so.1": "libgl1", "libcodec.so.5": "libcodec5"}


def linked_to(library, folder):
    """Compiles a shared library that needs another, and nothing of it."""
    compile_c = ["gcc", "-shared", "-xc", "/dev/null", "-o"]
    subprocess.run([*compile_c, folder / library, f"-Wl,-soname,{library}"], check=True)
    linked = [*compile_c, folder / "out", "-xnone", "-Wl,--no-as-needed", folder / library]
    subprocess.run(linked, check=True)
    return (folder / "out").read_bytes()


@pytest.mark.engine
@pytest.mark.parametrize("builder", ["dockerfile", pytest.param("layers", marks=pytest.mark.slow)])
def test_a_build_adds_and_locks_them_and_runs_as_anybody(docker, index, matrix, tmp_path, builder):
    files = {
        "viewer/core.abi3.so": linked_to("libpopt.so.0", tmp_path),
        "viewer/plugins/libthreads.so": linked_to("libtbb.so.12", tmp_path),
    }
    (tmp_path / "r.txt").write_text(str(wheels.wheel(tmp_path, "viewer", "1.0", files, tag=LINUX)))
    keys = f"arch: 80\nbase: {PYTHON_BASE}\nframeworks: torch==2.11.0\nrequirements: r.txt\n"
    commands = ["mkdir -p /root/.cache/model && chmod 755 /root"]
    commands.append(f"! ldd {SITE_PACKAGES}/viewer/core.abi3.so | grep 'not found'")
    path = matrix(keys + f"run: {json.dumps(commands)}")
    flags = ("--no-certify", f"--builder={builder}")

    ran = build(docker, path, *flags)
    assert ran.code == 0, ran.result["findings"]
    assert "lacks libpopt.so.0, which viewer links to, so the image gets libpopt0." in ran.err
    lock_file = path.with_suffix(".lock")
    lock = json.loads(lock_file.read_text())
    (entry,) = lock.pop("system_libraries").values()
    assert entry["packages"] == ["libpopt0"] and "libpopt0=" in json.dumps(lock["apt"])

    def output_as(user):
        command = ["python", "-c", ANY_USER]
        sandbox = Sandbox(ran.result["image_id"], command, user=user, read_only=True)
        return "".join(docker.output_of(sandbox))

    assert output_as("12345") == "user12345 /tmp/home-12345 ['kernels']\n"
    assert "'model'" in output_as("0")  # what the real home holds is still found

    again = build(docker, path, *flags, "--locked")
    assert again.result["image_id"] == ran.result["image_id"] and "lacks" not in again.err

    if builder == "dockerfile":  # a lock from before the libraries were known still serves
        lock["apt"] = {f"{PYTHON_BASE}: other": {"packages": []}}
        lock_file.write_text(json.dumps(lock))
        ran = build(docker, path, *flags, "--locked")
        assert "build once without --locked" in ran.err and "user12345" in output_as("12345")
        assert json.loads(lock_file.read_text()) == lock


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("builder", ["dockerfile", "layers"])
def test_a_build_sets_and_locks_the_capabilities(docker, index, matrix, tmp_path, builder):
    source = b'const char *opened = "libnvcuvid.so.1";'
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", tmp_path / "a"], input=source, check=True)
    files = {
        "reader/core.abi3.so": (tmp_path / "a").read_bytes(),
        "reader/rays.abi3.so": linked_to("libnvoptix.so.1", tmp_path),
    }
    (tmp_path / "r.txt").write_text(str(wheels.wheel(tmp_path, "reader", "1.0", files, tag=LINUX)))
    keys = f"arch: 80\nbase: {PYTHON_BASE}\nframeworks: torch==2.11.0\nrequirements: r.txt\n"
    path = matrix(keys)

    def built(*flags):
        ran = build(docker, path, "--no-certify", f"--builder={builder}", *flags)
        assert ran.code == 0, ran.result["findings"]
        sandbox = Sandbox(ran.result["image_id"], ["printenv", "NVIDIA_DRIVER_CAPABILITIES"])
        return "".join(docker.output_of(sandbox)).strip(), "CAPABILITIES gets" in ran.err

    assert built() == ("compute,utility,graphics,video", True)
    assert built("--locked") == ("compute,utility,graphics,video", False)

    lock = json.loads(path.with_suffix(".lock").read_text())
    del lock["system_libraries"]  # as in a lock of an earlier release
    path.with_suffix(".lock").write_text(json.dumps(lock))
    assert built("--locked") == ("compute,utility,graphics,video", True)

    path = matrix(keys + "env: {NVIDIA_DRIVER_CAPABILITIES: compute}")
    assert built() == ("compute", False)
