import hashlib
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from imagesmith.frameworks.registry import recipes
from tests.index import PASSWORD
from tests.scan.made import library
from tests.wheels import LINUX, wheel
from tools import check_facts

CU130 = "75 80 86 90 100 120"
TORCH_NEEDS = ["cuda-toolkit[cublas]==13.0.2", "nvidia-cudnn-cu13==9.19.0.56"]


@pytest.fixture
def check(capsys):
    def run(*arguments):
        code = check_facts.main(arguments)
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def pypi(index, tmp_path, monkeypatch):
    """The folder of the private index, empty at first."""
    monkeypatch.setitem(index.folders, "simple", tmp_path / "pypi")
    monkeypatch.setitem(index.folders, "whl/cu126", tmp_path / "cu126")
    return tmp_path / "pypi"


def for_pythons(folder, name, version, minors, files=None, requires=(), machine="x86_64"):
    tag = f"{'.'.join(f'cp3{minor}' for minor in minors)}-none-manylinux_2_28_{machine}"
    return wheel(folder, name, version, files, requires, tag)


def torch(folder, version="2.11.0", minors=range(10, 15), needs=TORCH_NEEDS, **changes):
    """As the facts have 2.11.0."""
    like = {"sass": CU130, "linalg": "80 90 100 120", "arm": "'13.0'", "filler": 0} | changes
    files = {
        "torch/lib/libtorch_cuda.so": library(
            like["sass"], like["sass"], like["sass"], "89 90a 100a 120a"
        ),
        "torch/lib/libtorch_cuda_linalg.so": library(like["linalg"]),
        "torch/filler": bytes(like["filler"]),
    }
    on_arm = {
        "torch/version.py": f"cuda: Optional[str] = {like['arm']}\n",
        "torch/lib/libtorch_cuda.so": library("80 90 100 110 120"),
    }
    for_pythons(folder, "torch", version, minors, on_arm, needs, "aarch64")
    return for_pythons(folder, "torch", version, minors, files, needs)


def toolkit_packages(folder):
    for cuda in ("12.5", "12.6", "12.8", "12.9"):
        pins = [f'nvidia-cuda-nvcc-cu12=={cuda}.85.*; extra == "all"']
        wheel(folder, "cuda-toolkit", f"{cuda}.1", requires=pins)
    for cudnn in ("9.10.2.21", "9.20.0.1"):
        wheel(folder, "nvidia-cudnn-cu12", cudnn)


def mismatches(output):
    return re.findall(r"^MISMATCH .*?, (.*?):", output, re.MULTILINE)


def test_right_facts_agree_and_the_rest_is_said_to_be_unchecked(check, pypi, home):
    torch(pypi)
    code, output = check("torch==2.11.0", "--verbose")
    assert code == 0
    assert "agrees          torch 2.11.0, cuda 13.0 cudnn: 9.19.0" in output
    assert "could not check torch 2.11.0, cuda 13.0 sass: it takes --scan" in output
    assert "could not check torch 2.11.0, cuda 12.6 published: status 404" in output
    code, output = check("torch==2.11.0", "--verbose", "--scan")
    assert code == 0
    assert f"agrees          torch 2.11.0, cuda 13.0 sass: {CU130}" in output
    assert not list((home / "cache/tmp").rglob("*.whl"))


@pytest.mark.parametrize(
    ("change", "fact"),
    [
        ({"version": "2.12.0"}, "published"),
        ({"minors": (10, 11, 13, 14)}, "python"),
        ({"needs": ["nvidia-cuda-runtime-cu12==12.8.90", TORCH_NEEDS[1]]}, "default"),
        ({"needs": [TORCH_NEEDS[0], "nvidia-cudnn-cu13==9.19.1.1"]}, "cuda 13.0 cudnn"),
        ({"arm": "None"}, "arm64 default"),
        ({"sass": "75 80 86 90 100 ptx120"}, "cuda 13.0 sass"),
        ({"linalg": CU130}, "cuda 13.0 gaps"),
    ],
)
def test_a_wrong_fact_of_torch_fails(check, pypi, change, fact):
    torch(pypi, **change)
    code, output = check("torch==2.11.0", "--scan")
    assert (code, mismatches(output)) == (1, [fact])


@pytest.mark.parametrize(
    ("sass", "wrong"), [("35 50 60 70 75", []), ("50 60 70 75", ["cuda 10.2 sass"])]
)
def test_an_old_torch_may_show_the_archs_of_libraries_linked_into_it(check, pypi, sass, wrong):
    files = {"torch/version.py": "cuda = '10.2'", "torch/lib/libtorch_cuda.so": library(sass)}
    for_pythons(pypi, "torch", "1.11.0", range(7, 11), files)
    output = check("torch==1.11.0", "--scan", "--verbose")[1]
    assert "agrees          torch 1.11.0, default: 10.2" in output
    assert mismatches(output) == wrong


def test_the_other_builds_are_read_from_pytorchs_index(check, pypi):
    torch(pypi)
    torch(pypi.with_name("cu126"), "2.11.0+cu126", needs=["nvidia-cudnn-cu12==9.5.1.17"])
    assert mismatches(check("torch==2.11.0")[1]) == ["cuda 12.6 cudnn"]


def test_a_cupy_wheel_for_a_further_cuda_fails(check, pypi):
    for package, version in (("11x", "13.6.0"), ("12x", "14.3.0"), ("13x", "14.2.0")):
        for machine in ("x86_64", "aarch64"):
            for_pythons(pypi, f"cupy-cuda{package}", version, range(11, 16), machine=machine)
    assert check("cupy==14.3.0")[0] == 0
    for_pythons(pypi, "cupy-cuda13x", "14.3.0", range(11, 16))
    assert mismatches(check("cupy==14.3.0")[1]) == ["cuda majors", "cuda 13 arm64"]


@pytest.mark.parametrize(
    ("nvcc", "cudnn", "sass", "wrong"),
    [
        ("12.5", "9.3", "60 70 80 89", []),
        ("12.6", "9.11", "60 70 80 90", ["toolkits", "cudnn", "sass"]),
    ],
)
def test_tensorflow(check, pypi, nvcc, cudnn, sass, wrong):
    toolkit_packages(pypi)
    needs = [f"nvidia-cuda-nvcc-cu12>={nvcc}", f"nvidia-cudnn-cu12>={cudnn}"]
    files = {"tensorflow/libtensorflow_cc.so.2": library(*[f"{sass} ptx90"] * 4, "90")}
    needs = [f'{need}; extra == "and-cuda"' for need in needs]
    for_pythons(pypi, "tensorflow", "2.22.0", range(10, 15), files, needs)
    code, output = check("tf==2.22.0", "--scan")
    assert (code, mismatches(output)) == (int(bool(wrong)), wrong)
    assert "could not check: 0" in output


def test_jax_is_checked_by_the_plugin_that_it_asks_for(check, pypi):
    toolkit_packages(pypi)
    asks = 'jax-cuda12-plugin[with_cuda]>=0.5.1,<=0.5.2; extra == "cuda12"\nProvides-Extra: cuda12'
    wheel(pypi, "jax", "0.5.2", requires=[asks])
    needs = ["nvidia-cuda-nvcc-cu12>=12.6.85", "nvidia-cudnn-cu12>=9.1"]
    needs = [f"{need}; extra == 'with_cuda'" for need in needs]
    for version, minors in (("0.5.1", range(10, 14)), ("0.5.3", [13])):
        for_pythons(pypi, "jax-cuda12-plugin", version, minors, requires=needs)
    wheel(pypi, "jax-cuda12-pjrt", "0.5.1", {"xla_cuda_plugin.so": library("50 60 70 80 90")})
    code, output = check("jax==0.5.2", "--scan")
    assert (code, mismatches(output)) == (1, ["cuda 12 arm64"])
    assert "agrees: 6," in output


def test_tvm(check, pypi):
    newer = "numpy\nRequires-Python: >=3.11"
    wheel(pypi, "apache-tvm", "0.27.0.post1", requires=[newer], tag=LINUX)
    assert mismatches(check("tvm")[1]) == ["oldest python", "arm64"]


def test_toolkits_and_cudnn(check, pypi):
    wheel(pypi, "cuda-toolkit", "12.9.1")
    header = {"include/crt/host_config.h": "#if __GNUC__ > 13\n"}
    wheel(pypi, "nvidia-cuda-nvcc-cu12", "12.9.41", header)
    for cuda, cudnn in ((11, "9.10.2.21"), (12, "9.11.0.98"), (13, "9.11.1.4")):
        wheel(pypi, f"nvidia-cudnn-cu{cuda}", cudnn)
    output = check("toolkits==12.8", "toolkits==12.9", "cudnn==9.11")[1]
    assert mismatches(output) == ["published", "gcc", "cuda"]


def test_a_newer_release_is_named_and_is_no_mismatch(check, pypi):
    for version in ("0.3.19", "0.3.20", "9.0.post1", "9.1rc1"):
        wheel(pypi, "thrustrtc", version)
    code, output = check("thrustrtc")
    assert code == 0
    assert re.findall(r"^no row +(.*)", output, re.MULTILINE) == [
        "thrustrtc 9.0.0, published: newer than the facts"
    ]


def test_a_drafted_row_serves_as_a_users_fact(check, pypi, facts, capsys):
    torch(pypi, "9.1.0")
    assert check("torch==9.1.0")[0] == 2
    assert check("--row", "torch==9.2.0")[0] == 3
    assert check_facts.main(["--row", "torch==9.1.0", "--scan"]) == 0
    facts(torch=capsys.readouterr().out)
    (build,) = type(shared := recipes()["torch"])(shared.plugin).builds("9.1.0")
    assert (build.cuda, build.cudnn, build.gaps, build.doubt) == ("13.0", "9.19.0", (75,), None)
    assert (build.sass, build.pythons[-1]) == (tuple(map(int, CU130.split())), "3.14")


def test_an_index_that_refuses_is_no_agreement(check, index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", f"https://nobody:s3cret@{index.host}/simple")
    code, output = check("torch")
    assert (code, len(index.requests)) == (3, 1)
    assert "status 401" in output
    assert "agrees: 0, mismatch: 0" in output
    assert PASSWORD[:6] not in output


def test_a_large_or_damaged_wheel_is_not_read(check, pypi):
    path = torch(pypi, filler=200_000)
    assert "default: the index serves no parts" in check("torch==2.11.0", "--verbose")[1]
    path.write_bytes(b"PK")
    output = check("torch==2.11.0", "--verbose", "--scan")[1]
    for fact in ("default", "cuda 13.0 sass"):
        assert f"could not check torch 2.11.0, {fact}: the wheel is damaged" in output


@pytest.mark.parametrize("beside", [True, False], ids=["pep-658", "ranges"])
def test_metadata_takes_no_whole_download(check, tmp_path, monkeypatch, beside):
    path, sent = torch(tmp_path, filler=2_000_000), []
    data = path.read_bytes()
    row = {"filename": path.name, "url": "/torch.whl", "size": len(data), "core-metadata": beside}
    row["hashes"] = {"sha256": hashlib.sha256(b"another file").hexdigest()}
    yanked = row | {"filename": "torch-2.11.0-cp39-cp39-linux_x86_64.whl", "yanked": "broken"}
    with zipfile.ZipFile(path) as archive:
        metadata = archive.read("torch-2.11.0.dist-info/METADATA")
    pages = {"/torch/": json.dumps({"files": [row, yanked]}).encode(), "/torch.whl": data}
    pages |= {"/torch.whl.metadata": metadata} if beside else {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, part = pages.get(self.path, b""), re.findall(r"\d+", self.headers["Range"] or "")
            sent.append(body[int(part[0]) : int(part[1]) + 1] if part else body)
            self.send_response(206 if part else 200 if body else 404)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            self.wfile.write(sent[-1])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("IMAGESMITH_INDEX_URL", "IMAGESMITH_TORCH_INDEX_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        output, downloaded = check("torch==2.11.0", "--verbose")[1], sum(map(len, sent))
        scanned = check("torch==2.11.0", "--scan")[1]
        server.shutdown()
    assert "agrees          torch 2.11.0, default: 13.0" in output
    assert "agrees          torch 2.11.0, python" in output
    assert (metadata in sent) == beside
    assert downloaded < 200_000
    assert "does not have the hash" in scanned
