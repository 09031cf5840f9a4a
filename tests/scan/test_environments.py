"""Which files of a whole environment count, and what else is reported."""

import pytest

from imagesmith import api
from imagesmith.cli.main import main
from tests.cli_runner import codes
from tests.scan.made import layout, library, oci, tar, write

SITE = "lib/python3.12/site-packages"
VERSION = b"cuda: Optional[str] = '13.0'\n"
HEALTHY = {
    "torch/lib/libtorch_cpu.so": library(),
    "torch/lib/libtorch_cuda.so": library("80 90", needs=["libcudnn.so.9", "libcufile.so.0"]),
    "nvidia/lib/libcudnn.so.9": library(soname="libcudnn.so.9"),
    "nvidia/lib/libcudnn_ops.so.9": library("80 90a"),
    "nvidia/lib/libcufile.so.0": library("80"),
    "nvidia/lib/libcudart.so.13": library(soname="libcudart.so.13"),
}


@pytest.fixture
def environment(tmp_path):
    def make(**packages):
        files = dict(HEALTHY)
        for name, own in packages.items():
            files |= own | {
                f"{name}-1.0.dist-info/RECORD": "".join(f"{p},,\n" for p in own).encode()
            }
        write(tmp_path / "venv" / SITE, {name: data for name, data in files.items() if data})
        return tmp_path / "venv"

    return make


def roles(report, arch="90"):
    return {f["path"].rpartition("/")[2]: f["archs"][arch]["role"] for f in report["files"]}


def test_required_are_the_frameworks_own_and_what_they_link_or_open(scan, environment):
    report = scan(environment(other={"other/_C.so": library("90")}))
    assert (report["verdict"], report["findings"]) == ("native", [])
    assert roles(report) == {
        "libtorch_cuda.so": "required",
        "libcudnn_ops.so.9": "required",
        "libcufile.so.0": "optional",
        "_C.so": "extension",
    }


def test_an_extension_with_nothing_for_the_arch_is_the_culprit(scan, environment):
    report = scan(environment(my_ops={"ops/_C.so": library("80")}), arch="80,90")
    assert (report["archs"], report["code"]) == ({"80": "native", "90": "unsupported"}, 1)
    assert f"{SITE}/ops/_C.so has no machine code for sm_90" in report["findings"][0]["message"]
    assert "my-ops" in {file["package"] for file in report["files"]}


@pytest.mark.parametrize(("name", "code"), [("_C.so", "90a"), ("attention_sm90.so", "90")])
def test_a_library_for_one_kind_of_gpu_is_a_warning_unless_it_is_all_that_was_asked_for(
    scan, environment, name, code
):
    folder = environment(flash={f"flash/{name}": library(code)})
    report = scan(folder, arch=80)
    assert (report["verdict"], codes(report)) == ("native", ["package-unusable"])
    assert scan(folder, "--extension", "Flash", arch=80)["verdict"] == "unsupported"
    assert scan(folder / SITE / "flash", arch=80)["verdict"] == "unsupported"
    assert scan(folder, "--extension", "typo")["code"] == 2


def test_an_unreadable_file_makes_the_whole_unknown(scan, environment):
    report = scan(environment(ops={"ops/_C.so": library("90")[:-9]}))
    assert (report["verdict"], report["code"]) == ("unknown", 3)


def test_an_extension_for_another_cuda(scan, environment):
    report = scan(
        environment(ops={"ops/_C.so": library("90", needs=["libcudart.so.12", "libcuda.so.1"])})
    )
    (finding,) = report["findings"]
    assert finding["code"] == "library-missing"
    assert "needs libcudart.so.12; there is only libcudart.so.13" in finding["message"]


def test_cuda_installed_twice(scan, environment):
    big = library(soname="libcudart.so.13", outside=bytes(3_000_000))
    folder = write(environment(), {"usr/lib/libcudart.so.13.0": big, "opt/libcudart.so.13": big})
    (folder / "opt/libcudart.so").hardlink_to(folder / "opt/libcudart.so.13")
    (finding,) = scan(folder)["findings"]
    assert (finding["code"], "wastes 3.0 MB" in finding["message"]) == ("library-duplicate", True)


def test_cpu_only_torch(scan, environment):
    report = scan(environment(torch={"torch/lib/libtorch_cuda.so": b""}))
    assert (report["verdict"], codes(report)) == ("no-gpu-code", ["cpu-only-build"])


@pytest.mark.parametrize(
    ("env", "conf", "expected"),
    [
        ([], b"", []),
        (["LD_LIBRARY_PATH=/usr/local/cuda/stubs"], b"", ["libcuda-stub"]),
        ([], b"# a comment\n/usr/local/cuda/compat\n", ["libcuda-compat"]),
    ],
)
def test_a_libcuda_matters_only_on_the_loaders_path(scan, tmp_path, env, conf, expected):
    files = {
        "etc/ld.so.conf.d/cuda.conf": conf,
        "usr/local/cuda": ("symlink", "cuda-13.0"),
        "usr/local/cuda-13.0/stubs/libcuda.so": library(),
        "usr/local/cuda-13.0/compat/libcuda.so.580": library(outside=bytes(3_000_000)),
        "usr/local/cuda-13.0/compat/libcuda.so.1": ("symlink", "libcuda.so.580"),
    }
    (tmp_path / "image.tar").write_bytes(tar(layout(oci(files, env=env))))
    assert codes(scan(tmp_path / "image.tar")) == expected


def test_the_grid(environment, capsys):
    main(
        [
            "scan",
            str(environment(my_ops={"ops/\x1b[2J.so": library("80 ptx80")})),
            "--arch",
            "89,90",
        ]
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert [line.partition(".")[0] for line in lines[:2]] == ["sm_89: native", "sm_90: jit-only"]
    start = lines.index("LIBRARY sm_89 sm_90")
    assert lines[start:][:3] == [
        "LIBRARY sm_89 sm_90",
        "my-ops",
        "?[2J.so native (80) jit-only (80)",
    ]


def test_explain_takes_its_facts_and_the_culprit_from_a_scan(environment, tmp_path):
    torch = {"torch/version.py": VERSION, "torch-1.0.dist-info/METADATA": b"Version: 1.0\n"}
    folder = environment(my_ops={"ops/_C.so": library("80")}, torch=torch)
    (tmp_path / "log").write_text("PyTorch version: 2.1.0\nCUDA error: no kernel image")
    told = api.explain(tmp_path / "log", gpu="H100", image=folder)
    first = told.findings[0]
    assert (first.code, first.confidence, first.command) == ("arch-not-built", "certain", None)
    assert "ops/_C.so" in first.message and first.evidence[0].line == 2
    assert (told.facts["framework_version"], told.facts["cuda"]) == ("1.0", "13.0")
    healthy = api.explain(tmp_path / "log", gpu="A100", image=folder)
    assert healthy.findings[0].confidence == "possible" and "--waive" not in first.remedy
    (tmp_path / "log").write_text("the provided PTX was compiled with an unsupported toolchain")
    write(tmp_path / "bare", {"ops/_C.so": library("80")})
    bare = api.explain(tmp_path / "log", gpu="A100", driver=535, image=tmp_path / "bare")
    assert (bare.findings[0].code, bare.findings[0].command) == ("driver-too-old", None)


def test_a_projects_folder_is_not_taken_for_its_packages(tmp_path):
    (tmp_path / "requirements.txt").write_text("cupy-cuda12x\n")
    scanned = api.scan(tmp_path, arch=80)
    assert scanned.verdict == "no-gpu-code" and "--project" in scanned.findings[-1].remedy
