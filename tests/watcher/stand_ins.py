"""The real watcher, over a stand-in for the driver and CUPTI."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock

from imagesmith._util import paths
from imagesmith.engine.build_job import BuildJob
from imagesmith.gpu.discovery import Gpu
from imagesmith.model.platform import host_platform
from imagesmith.watcher import kit
from tests.scan.made import entry, fatbin

HERE = Path(__file__).parent
GPU = Gpu(0, "GPU-abababab-abab-abab-abab-abababababab", "Stand-in", 90, "580.1", 99, None, None)


@pytest.fixture(scope="session")
def real_watcher(tmp_path_factory):
    """The archive as a user gets it. One process builds it for all."""
    shared = tmp_path_factory.getbasetemp().parent / kit.archive_name(host_platform())
    with FileLock(shared.with_suffix(".lock")):
        if not shared.exists():
            shutil.move(kit.watcher_archive(host_platform(), None, print), shared)
    return shared


@pytest.fixture(scope="session")
def stand_ins(real_watcher, tmp_path_factory):
    """A folder with the driver, `program`, libcufft, and a wheelhouse whose CUPTI is the driver."""
    folder = tmp_path_factory.mktemp("stand-ins")

    def gcc(out, *flags):
        linking = ["-Wl,--no-as-needed", "-L.", "-Wl,-rpath,$ORIGIN"]
        subprocess.run(["gcc", "-w", "-fPIC", *linking, *flags, "-o", out], cwd=folder, check=True)

    gcc("libcuda.so.1", "-shared", HERE / "driver.c", "-Wl,-soname,libcuda.so.1")
    gcc("libcufft.so.12", "-shared", "-DCUFFT", HERE / "program.c", "-l:libcuda.so.1")
    gcc("program", HERE / "program.c", "-l:libcufft.so.12", "-l:libcuda.so.1")
    gcc("cupti", "-shared", "-xc", "/dev/null", "-l:libcuda.so.1")
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    with (
        zipfile.ZipFile(real_watcher) as real,
        zipfile.ZipFile(folder / real_watcher.name, "w") as made,
    ):
        for name in real.namelist():
            is_cupti = name in kit.cupti_files()
            made.writestr(name, (folder / "cupti").read_bytes() if is_cupti else real.read(name))
    return folder


@pytest.fixture
def stand_in_watcher(stand_ins, real_watcher):
    cached = paths.cache_dir() / "fetched/watcher" / real_watcher.name
    paths.write_atomically(cached, (stand_ins / real_watcher.name).read_bytes())
    yield
    cached.unlink(missing_ok=True)


def files_of_a_bare_image(stand_ins):
    """`program` with what it links to, and neither a shell nor libgcc. Its GPU code is made up."""
    files = {
        f"app/{name}": (stand_ins / name).read_bytes() for name in ("program", "libcufft.so.12")
    }
    listed = subprocess.check_output(["ldd", stand_ins / "cupti"], text=True)
    for path in re.findall(r"(/\S+/(?:libc\.so|ld-linux)\S+) \(", listed):
        files[path[1:]] = Path(path).read_bytes()
        for part_of_glibc in map(Path(path).with_name, ("libdl.so.2", "libpthread.so.0")):
            if part_of_glibc.exists():
                files[str(part_of_glibc)[1:]] = part_of_glibc.read_bytes()
    return files


@pytest.fixture
def bare(engine, stand_ins, tmp_path):
    """Builds such an image, with more files and lines."""

    def build(*lines, files=None, tag="imagesmith-test:bare"):
        folder = tmp_path / "bare"
        for name, data in (files_of_a_bare_image(stand_ins) | (files or {})).items():
            paths.write_atomically(folder / "root" / name, data, mode=0o755)
        (folder / "Dockerfile").write_text("\n".join(["FROM scratch", "COPY root /", *lines]))
        engine.build(BuildJob(folder, tag, {}, offline=True), print)
        return tag

    return build


def with_gpu_code(folder, targets, *flags):
    """Links a real library, and gives it made-up kernels."""
    (folder / "code").write_bytes(fatbin(*map(entry, targets.split())))
    link = [
        "gcc",
        "-shared",
        "-Wl,--no-as-needed",
        "-xc",
        "/dev/null",
        "-xnone",
        *flags,
        "-o",
        "lib.so",
    ]
    subprocess.run(link, cwd=folder, check=True)
    subprocess.run(
        ["objcopy", "--add-section", ".nv_fatbin=code", "lib.so"], cwd=folder, check=True
    )
    return (folder / "lib.so").read_bytes()
