"""Small made-up conda channels, and the tools that judge what imagesmith makes of them."""

import hashlib
import io
import json
import os
import subprocess
import tarfile

from imagesmith._util import conda
from imagesmith._util.network import Network
from tests.scan.made import library


def package(channel, name, version, build="0", depends=(), files=None, **more):
    """Adds a package to a channel's folder and to its index, and returns the package's file."""
    subdir = "noarch" if more.get("noarch") else "linux-64"
    record = {"name": name, "version": version, "build": build, "build_number": 0}
    record |= {"depends": list(depends), "subdir": subdir, "timestamp": 1700000000000} | more
    contents, paths = {}, []
    for path, text in (files or {f"share/{name}": version}).items():
        data = contents[path] = text if isinstance(text, bytes) else text.encode()
        entry = {"_path": path, "path_type": "hardlink", "size_in_bytes": len(data)}
        entry["sha256"] = hashlib.sha256(data).hexdigest()
        if PLACEHOLDER.encode() in data:
            entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
        paths.append(entry)
    contents["info/index.json"] = json.dumps(record).encode()
    contents["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths}).encode()

    file = channel / subdir / f"{name}-{version}-{build}.tar.bz2"
    for each in ("noarch", "linux-64"):
        index = channel / each / "repodata.json"
        if not index.exists():
            index.parent.mkdir(parents=True)
            index.write_text(json.dumps({"info": {"subdir": each}, "packages": {}}))
    with tarfile.open(file, "w:bz2") as archive:
        for path, data in contents.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(data), 0o755 if path.startswith("bin/") else 0o644
            archive.addfile(member, io.BytesIO(data))
    data = file.read_bytes()
    record |= {"sha256": hashlib.sha256(data).hexdigest(), "md5": hashlib.md5(data).hexdigest()}
    index = json.loads((file.parent / "repodata.json").read_text())
    index["packages"][file.name] = record | {"size": len(data)}
    (file.parent / "repodata.json").write_text(json.dumps(index))
    return file


PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


def distribution(name, version, requires=(), site="site-packages"):
    """The files of a Python distribution with one module."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {line}\n" for line in requires)
    files = {f"{name}/__init__.py": "FROM = 'conda'\n", f"{info}/METADATA": metadata}
    files[f"{name}/only_in_conda.py"] = ""
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return {f"{site}/{path}": text for path, text in files.items()}


def fill_forge(channel):
    """A channel in conda-forge's manner: `__cuda` chooses builds, and `cuda-version` a toolkit."""
    for version in ("3.11.9", "3.12.3"):
        package(channel, "python", version, "cpython")
    package(
        channel, "pip", "24.0", depends=["python"], files=distribution("pip", "24.0", site=SITE)
    )
    for cuda in ("11.8", "12.4", "12.9", "13.0"):
        package(channel, "cuda-version", cuda, constrains=[f"__cuda >={cuda[:2]}"])
        package(channel, "cuda-nvrtc", f"{cuda}.1", depends=[f"cuda-version {cuda}.*"])
    for major in (12, 13):
        needs = ["python", "__cuda", f"cuda-version >={major},<{major + 1}"]
        files = distribution("torch", "2.9.1.post300", site=SITE)
        package(channel, "pytorch", "2.9.1", f"cuda{major}", needs, files, build_number=major)
        code = {"lib/libboost.so": library("80 90" if major == 12 else "90")}
        package(channel, "boost", "4.6.0", f"cuda{major}", needs, code, build_number=major)
    package(channel, "pytorch", "2.9.1", "cpu", ["python"])
    package(channel, "boost", "4.6.0", "cpu", ["python"], build_number=20)
    package(channel, "dynamics", "8.3.1", depends=["python", "cuda-nvrtc", "cuda-version >=12"])
    package(channel, "dynamics", "8.4.0", depends=["python", "cuda-nvrtc", "cuda-version >=12.9"])
    package(channel, "aligner", "3.4", depends=["__glibc >=2.17"])
    package(channel, "aligner", "3.5", depends=["__glibc >=2.99"])
    for version in ("1.0", "2.0"):
        files = distribution("arrays", version, ["plots; extra == 'plots'"], site=SITE)
        package(channel, "arrays-base", version, depends=["python"], files=files)


SITE = "lib/python3.12/site-packages"


def tool(name):
    return conda.install(name, [name], Network.from_host()) / "bin" / name


def run_tool(command, home, cuda="", **options):
    """Runs micromamba or pixi with none of the host's settings, as on a driver for `cuda`."""
    env = os.environ | {"HOME": str(home), "CONDA_OVERRIDE_CUDA": cuda}
    env |= {"CONDA_OVERRIDE_GLIBC": "2.28", "CONDA_OVERRIDE_ARCHSPEC": "x86_64"}
    env |= {"MAMBA_ROOT_PREFIX": str(home / "mamba"), "PIXI_CACHE_DIR": str(home / "pixi")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed_in(prefix):
    """Names each package of an environment as NAME-VERSION-BUILD."""
    return sorted(path.stem for path in (prefix / "conda-meta").glob("*.json"))
