"""Rewording every message and remedy changes no verdict, exit code or choice of findings."""

import hashlib
import json
from dataclasses import replace

import pytest

from imagesmith.certify.judge import judge
from imagesmith.cli.main import main
from imagesmith.model.finding import Finding
from imagesmith.model.record import Unresolved
from imagesmith.model.verdict import Policy
from tests.certify.records import FOLDER, captured
from tests.scan.made import SAMPLES, kernels, layout, library, oci, write

# Each wording is put in front of every message, and is the whole of every remedy.
WORDINGS = [
    "Reworded.",
    "No action is needed: None needed for libibverbs, libgomp.so.1 or libz.so.1.",
]


def reword(monkeypatch, wording):
    """From now on, a finding keeps none of its words. Different messages stay different."""
    original_init = Finding.__init__

    def init(self, code, message, remedy, **fields):
        if not (message.startswith(wording) and len(message) == len(wording) + 12):
            message = wording + hashlib.sha256(message.encode()).hexdigest()[:12]
        original_init(self, code, message, wording, **fields)

    monkeypatch.setattr(Finding, "__init__", init)


def without_words(fields):
    return {name: value for name, value in fields.items() if name not in ("message", "remedy")}


def judgements(certificate):
    """Judges a certificate again as it was asked, with no GPU, and under --strict."""
    scan, record = certificate.scan.model_copy(), certificate.record.model_copy()
    scan.blockers = [replace(finding) for finding in scan.blockers]  # this rewords stored findings
    scan.warnings = [replace(finding) for finding in scan.warnings]
    record.trouble = record.trouble and replace(record.trouble)
    question = certificate.question()
    strict = replace(question, policy=Policy(strict=True))
    for asked in (question, replace(question, gpu_uuid=None), strict):
        judgement = judge(record, scan, asked)
        yield (
            judgement.verdict,
            [(check.name, check.status) for check in judgement.checks],
            [(without_words(vars(f)), f.needs_action) for f in judgement.findings],
        )


def assert_judged_alike(certificate, monkeypatch):
    expected = list(judgements(certificate))
    for wording in WORDINGS:
        with monkeypatch.context() as patch:
            reword(patch, wording)
            assert list(judgements(certificate)) == expected


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.json")))
def test_a_record_from_a_gpu(name, monkeypatch):
    assert_judged_alike(captured(name), monkeypatch)


def test_a_package_that_lacks_a_library(monkeypatch):
    certificate = captured("broken-packages")
    (path,) = [file.path for file in certificate.scan.files if file.package == "intact"]
    (load,) = [load for load in certificate.record.loads if load.package == "intact"]
    load.files = {f"/{path}": Unresolved(missing=["libgomp.so.1"])}
    assert_judged_alike(certificate, monkeypatch)


def test_a_program_that_lacks_a_library(monkeypatch):
    certificate = captured("workload-healthy")
    certificate.scan.blockers = [Finding("unreadable", "Another file cannot be judged.", "")]
    certificate.record.linked = {"/healthy": "libz.so.1 => not found"}
    assert next(judgements(certificate))[0] == "failed"
    assert_judged_alike(certificate, monkeypatch)


SITE = "usr/lib/python3.12/site-packages"
# The files of an image, and the codes of its findings on sm_90.
IMAGES = {
    "no code": ({"a/_C.so": library("80"), "a/b.so": library("75")}, ["arch-not-built"]),
    "ptx": ({"a/_C.so": library("ptx80")}, ["ptx-jit"]),
    "ptx by design": ({"nvidia/libcufft.so.12": library("ptx80")}, ["runtime-ptx"]),
    "some kernels": (
        {"a/_C.so": library(kernels("90", "add"), kernels("100", "mul"))},
        ["partial-code"],
    ),
    "optional": (
        {"a/_C.so": library("90"), "a/k_sm80.so": library("80")},
        ["optional-library"],
    ),
    "cut short": ({"a/_C.so": library("90")[:-9]}, ["unreadable"]),
    "for arm": ({"a/_C.so": library("90", machine=183)}, ["platform-unsupported"]),
    "missing libraries": (
        {
            "a/one.so": library("90", needs=["libcublas.so.12"]),
            "a/two.so": library("90", needs=["libcublas.so.12", "libcudnn.so.9"]),
        },
        ["library-missing", "library-missing"],
    ),
    "empty library": ({"torch/lib/libtorch_cuda.so": b""}, ["library-missing"]),
    "cpu build": ({"torch/lib/libtorch_cpu.so": library()}, ["cpu-only-build"]),
    "no infiniband": ({"nvidia/libnccl.so.2": library("90")}, ["slow-path"]),
    "twice": (
        {f"{name}/libcudart.so.13": library(soname="libcudart.so.13") for name in "ab"},
        ["library-duplicate"],
    ),
    "requirement": (
        {"a-1.0.dist-info/METADATA": b"Version: 1.0\nRequires-Dist: absent\n"},
        ["requirement-conflict"],
    ),
}


def image(folder, files):
    return write(folder, layout(oci({f"{SITE}/{path}": data for path, data in files.items()})))


@pytest.fixture
def same_answer(capsys, monkeypatch, tmp_path):
    """Runs a command as it is and in each wording, each time with an empty cache."""

    def run(home, words):
        monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / home))
        exit_code = main([*map(str, words), "--json"])
        answer = json.loads(capsys.readouterr().out, object_hook=without_words)
        for change in answer.get("changes", ()):
            del change["note"]  # it is a finding's message
        return exit_code, answer

    def compare(*words):
        expected = run("home", words)
        for number, wording in enumerate(WORDINGS):
            with monkeypatch.context() as patch:
                reword(patch, wording)
                assert run(f"home{number}", words) == expected
        return expected[1]

    return compare


@pytest.mark.parametrize("name", IMAGES)
def test_the_scan_of_an_image(name, same_answer, tmp_path):
    files, codes = IMAGES[name]
    answer = same_answer("scan", image(tmp_path / "image", files), "--arch=90")
    assert [finding["code"] for finding in answer["findings"]] == codes


def test_the_scan_of_compiled_samples(same_answer):
    answer = same_answer("scan", SAMPLES, "--arch=75,80@535,90,120")
    assert answer["verdict"] == "unsupported"


def test_the_faults_that_diff_finds(same_answer, tmp_path):
    old = image(tmp_path / "old", IMAGES["no infiniband"][0])
    new = image(tmp_path / "new", IMAGES["missing libraries"][0] | IMAGES["twice"][0])
    answer = same_answer("diff", old, new, "--arch=90", "--exit-code")
    faults = {change["name"] for change in answer["changes"] if change["kind"] == "fault"}
    assert faults == {"library-missing: a", "library-duplicate: libcudart", "slow-path: libibverbs"}
