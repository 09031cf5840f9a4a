"""Tiny wheels that stand in for torch and its CUDA libraries, so that images build in seconds."""

import shutil
import tempfile
import zipfile
from pathlib import Path

from uv import find_uv_bin

from tests.scan.made import library

LINUX = "py3-none-manylinux_2_17_x86_64"
TORCH = """\
from types import SimpleNamespace as _Space
__version__ = "{version}"
version = _Space(cuda="{cuda}")
backends = _Space(cudnn=_Space(version=lambda: 91900, enabled=True, is_available=lambda: True))
_C = _Space(_cuda_getArchFlags=lambda: "sm_75 sm_80 sm_90")
"""


def wheel(
    folder, name, version, files=None, requires=(), tag="py3-none-any", method=zipfile.ZIP_STORED
):
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {
        **(files or {f"{name.replace('-', '_')}.py": ""}),
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    record = f"{stem}.dist-info/RECORD"
    contents[record] = "".join(f"{path},,\n" for path in [*contents, record])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as archive:
        for path, data in contents.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, data, method)
    return folder / f"{stem}-{tag}.whl"


def extension(folder, name, needs=()):
    """The source of a package with one kernel. Its backend needs nothing but nvcc."""
    shutil.copytree(Path(__file__).with_name("extension"), folder)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {list(needs)}\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def pure_source(name, needs=(), version="1.0", more=""):
    """The files of a package with one module, whose backend needs no tool."""
    project = f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(needs)}\n'
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {
        "pyproject.toml": project + more + system,
        "backend.py": Path(__file__).with_name("pure_backend.py").read_text(),
        f"{name.replace('-', '_')}.py": f"NAME = {name!r}\n",
    }


def archive(folder, stem, files):
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch, stem), files)
        return Path(shutil.make_archive(folder / stem, "gztar", scratch, stem))


def sdist(folder, name):
    with tempfile.TemporaryDirectory() as scratch:
        extension(Path(scratch, f"{name}-1.0"), name)
        shutil.make_archive(folder / f"{name}-1.0", "gztar", scratch, f"{name}-1.0")


def torch_wheel(folder, version, cuda, libraries):
    files = {
        "torch/__init__.py": TORCH.format(version=version, cuda=cuda),
        "torch/lib/libtorch_cuda.so": library("75 80 90"),
        "torch/nn/__init__.py": "",
        "torch/nn/functional.py": "",
    }
    return wheel(folder, "torch", version, files, libraries)


def fill_pypi(folder):
    cuda13 = ["nvidia-cuda-runtime==13.0.96", "nvidia-cublas==13.1.0", "nvidia-cudnn-cu13==9.19.0"]
    for requirement in [*cuda13, "nvidia-cuda-runtime-cu12==12.6.77"]:
        name, version = requirement.split("==")
        wheel(folder, name, version, {f"nvidia/cu/lib/{name}.txt": version}, tag=LINUX)
    torch_wheel(folder, "2.11.0", "13.0", cuda13)
    torch_wheel(
        folder, "2.12.0", "12.6", ["nvidia-cuda-runtime-cu12==12.6.77"]
    )  # not as in the facts
    torch_wheel(folder, "2.13.0+cpu", "", [])
    wheel(folder, "torchvision", "0.26.0", requires=["torch==2.11.0"])
    wheel(folder, "timm", "1.0", requires=["torchvision"])
    wheel(folder, "old-ops", "1.0", {"old_ops/_C.so": library("75")})
    wheel(folder, "old-app", "1.0", requires=["old-ops"])  # only the image's scan reads that one
    for minor in range(8):  # 1.3 cannot be installed, and 1.5 has dropped sm_75
        code = library("75 80 90" if minor < 5 else "80 90")
        needs = ["no-such-package"] if minor == 3 else []
        wheel(folder, "fast-ops", f"1.{minor}", {"fast_ops/_C.so": code}, needs)
    for name in (
        "numpy",
        "pip",
        "tiny",
        "ninja",
        "packaging",
        "setuptools",
        "wheel",
        "indexed-ops",
    ):
        wheel(folder, name, "1.0")
    sdist(folder, "indexed_ops")
    sdist(folder, "source_ops")
    wheel(folder, "uv", "0.99", {"uv-0.99.data/scripts/uv": Path(find_uv_bin()).read_bytes()})


def fill_torch_index(folder):
    torch_wheel(folder, "2.11.0+cu126", "12.6", ["nvidia-cuda-runtime-cu12==12.6.77"])
    wheel(folder, "torchvision", "0.26.0+cu126", requires=["torch==2.11.0"])
    wheel(folder, "numpy", "0.1")  # a stale copy, which must not be chosen
