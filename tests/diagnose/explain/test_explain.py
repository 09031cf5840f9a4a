import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import shlex
import subprocess
import textwrap
import zipfile

import pytest

from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import predates_ptx
from imagesmith.diagnose.explain import matching
from imagesmith.diagnose.explain.rules import RULES
from imagesmith.diagnose.explain.setup import fact_patterns
from imagesmith.diagnose.explain.symptoms import symptom_patterns, symptom_rows
from tests.cli_runner import codes, command, imagesmith
from tests.diagnose.explain import cases


@pytest.mark.parametrize(("log", "flags", "code"), cases.ALL)
def test_the_first_finding(explain, run, log, flags, code):
    found = explain(log, flags)["findings"]
    assert found[0]["code"] == code
    for finding in found:
        assert finding["remedy"] and finding["confidence"] in ("certain", "likely", "possible")
        for quote in finding["evidence"]:
            assert quote["text"][:30] in " ".join(log.split("\n")[quote["line"] - 1].split())
        if finding["command"]:
            status, plan = run("plan", *shlex.split(finding["command"])[2:])
            assert (status, plan["excluded"]) == (0, [])
            assert finding["code"] not in codes(plan["cells"][0], "warnings")


@pytest.mark.parametrize(("log", "flags"), cases.UNTOLD)
def test_it_says_when_it_cannot_tell(explain, log, flags):
    fields = explain(log, flags)
    assert fields["findings"] == [] and fields["collect"]


def _each_line(prefix):
    return lambda log: "".join(f"{prefix}{line}\n" for line in log.split("\n"))


def _cut(width):
    return lambda log: re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", log)


def _folded(log):
    return "\n".join(textwrap.fill(line, 50, break_on_hyphens=False) for line in log.split("\n"))


FORMS = {
    "colour": lambda log: re.sub(r"(\w{5,})", "\x1b[1;31m\\1\x1b[0m", log),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "upper": str.upper,
    "buildkit": _each_line("#12 104.3 "),
    "timestamps": _each_line("2026-01-02T03:04:05.678Z "),
    "cut at 40": _cut(40),
    "cut at 61": _cut(61),
    "cut at 80": _cut(80),
    "folded": _folded,
    "folded by a runner": lambda log: _each_line("[rank3]: ")(_folded(log)),
    "framed": lambda log: "".join(f"│ {line:50} │\n" for line in _folded(log).split("\n")),
    "json": lambda log: "\n".join(json.dumps({"log": line}) for line in log.split("\n")),
    "utf-16": lambda log: log.encode("utf-16"),
    "utf-16 with no mark": lambda log: log.encode("utf-16-le"),
    "bom and bytes": lambda log: codecs.BOM_UTF8 + b"\xff\x00\xe9\n" + log.encode(),
    "gzip": lambda log: gzip.compress(log.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_as_it_is_pasted(explain, form):
    got = [codes(explain(FORMS[form](log), flags))[:1] for log, flags, _ in cases.ALL]
    assert [case for case, first in zip(cases.ALL, got, strict=True) if first != [case[2]]] == []


@pytest.mark.parametrize("filler", ["step 1 on cuda:0, no error\n", "x"])
def test_a_message_is_found_wherever_it_falls_in_a_large_log(explain, filler):
    for offset in range(0, 90, 30):
        before = (filler * (1 << 21))[: (1 << 21) - offset]
        (quote,) = explain(before + cases.NO_IMAGE + filler * 999)["findings"][0]["evidence"]
        assert quote["line"] == before.count("\n") + 1
        assert "no kernel image" in quote["text"] and len(quote["text"]) < 400


@pytest.mark.parametrize(
    ("number", "code"),
    {
        34: "library-mismatch",
        35: "driver-too-old",
        36: "driver-too-old",
        98: "arch-not-built",
        100: "gpu-not-visible",
        209: "arch-not-built",
        218: "ptx-jit",
        221: "library-missing",
        222: "driver-too-old",
        223: "ptx-jit",
        701: "launch-resources",
        802: "gpu-not-visible",
        803: "driver-mismatch",
        804: "driver-mismatch",
    }.items(),
)
def test_error_numbers(explain, number, code):
    for form in ("CUDA error {}", "cudaGetDeviceCount returned {}\n", "cuda error code={}(x)"):
        first = explain(form.format(number))["findings"][0]
        assert (first["code"], first["confidence"] == "certain") == (code, False)


def test_error_700_needs_a_release_to_be_told(explain):
    assert "compute-sanitizer" in explain("CUDA error 700")["collect"][0]
    assert codes(explain("CUDA error 700", "--framework torch==1.12.0")) == ["known-bug"]


def test_facts_are_drawn_out_and_flags_win(explain):
    report = (
        "PyTorch version: 2.1.0+cu121\nCUDA used to build PyTorch: 12.1\n"
        "GCC version: (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0\nPython version: 3.10.12 (main)\n"
        "CUDA runtime version: 11.8.89\nGPU 0: NVIDIA A100-SXM4-80GB\nGPU 1: Tesla T4\n"
        "/usr/lib/x86_64-linux-gnu/libcudnn.so.8.9.2\n"
    ) + cases.SMI.format("535.104.05", "12.2", "")
    assert explain(report)["facts"] == {
        "gpu": "A100",
        "arch": "80",
        "archs": ["80", "75"],
        "driver": "535.104.05",
        "driver_cuda": "12.2",
        "cuda": "12.1",
        "nvcc": "11.8",
        "cudnn": "8.9.2",
        "gcc": "11",
        "python": "3.10",
        "framework": "torch",
        "framework_version": "2.1.0",
    }
    facts = explain(report, "--arch 9.0 --python 3.11.4 --cuda 12.4.1 --driver 550")["facts"]
    assert [facts[key] for key in ("archs", "python", "cuda", "driver")] == [
        ["90"],
        "3.11",
        "12.4",
        "550",
    ]


def test_the_command_keeps_what_it_can(explain):
    flags = "--gpu 'GTX 1080' --framework torch==2.8.0+cu128 --python 3.11 --driver 550"
    words = explain(cases.NO_IMAGE, flags)["findings"][0]["command"]
    assert words.endswith("--framework torch==2.8.0 --arch 61 --python 3.11 --driver 550")
    assert "1.12" not in explain(*cases.FIVE_FAILURES[1][:2])["findings"][0]["command"]
    old_gpu = explain("FlashAttention only supports Ampere GPUs or newer", "--gpu T4")
    assert old_gpu["findings"][0]["command"] is None
    assert explain(cases.INSUFFICIENT, "--arch 80")["findings"][0]["command"] is None


@pytest.mark.parametrize("flags", ["--framework torch==2.8.0+cu128", "--cuda 12.8", ""])
def test_the_offered_cuda_is_one_whose_ptx_the_driver_compiles(explain, run, flags):
    words = explain(cases.NO_PTX, f"--gpu A100 --driver 550 {flags}")["findings"][0]["command"]
    (cell,) = run("plan", *shlex.split(words)[2:])[1]["cells"]
    assert not predates_ptx("550", cell["cuda"])


@pytest.mark.parametrize(
    ("log", "flags"),
    [
        ("ggml_cuda_init: found 1 CUDA devices\n" + cases.NO_PTX, "--driver 550"),
        ("RuntimeError: CUDA failed with error no kernel image is available", ""),
        (cases.NO_IMAGE, "--framework torch==2.8.0+cu128"),  # that build has the arch
        ('File "/venv/vllm/engine.py"\n' + cases.NO_IMAGE, ""),
    ],
)
def test_no_image_is_offered_that_lacks_the_program_or_repeats_the_fault(explain, log, flags):
    assert explain(log, f"--gpu A100 {flags}")["findings"][0]["command"] is None


def test_a_system_cuda_that_hides_pips(explain):
    first = explain(cases.SYSTEM_CUDA + cases.BAD_GEMM, "--framework torch==2.9.1+cu128")
    cause = first["findings"][0]
    assert (cause["confidence"], len(cause["evidence"])) == ("likely", 2)
    assert "/opt/cuda-12.1/lib64" in cause["message"]
    for path in ("/usr/local/nvidia/lib64", "/v/site-packages/nvidia/lib:/usr/local/cuda/lib64"):
        log = f"LD_LIBRARY_PATH={path}\n{cases.BAD_GEMM}"
        assert explain(log, "--framework torch")["findings"][0]["confidence"] == "possible"


def _zipped(data):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log", data)
    return out.getvalue()


@pytest.mark.parametrize("pack", [_zipped, lzma.compress, bz2.compress])
def test_a_compressed_log_is_said_to_be(run, tmp_path, pack):
    (tmp_path / "log").write_bytes(pack(cases.NO_IMAGE.encode()))
    code, fields = run("explain", tmp_path / "log")
    assert (code, "is compressed" in fields["error"]["message"]) == (2, True)


def test_stdin_and_plain_output_keep_no_secret():
    log = f"\x1b]0;title\x07get https://me:hunter2@host/x HF_TOKEN=abc123 {cases.NO_IMAGE}\x08"
    done = subprocess.run(
        command("explain", "--gpu", "A100"), input=log, capture_output=True, text=True
    )
    assert done.returncode == 0 and "arch-not-built (likely)" in done.stdout
    assert not re.search("hunter2|abc123|[\x08\x1b]", done.stdout)


@pytest.mark.parametrize(
    "words", ["missing.log", ".", "x --cuda new", "x --arch 12", "x --framework ?"]
)
def test_bad_input(words, tmp_path):
    (tmp_path / "x").touch()
    ran = imagesmith("explain", *words.split(), "--json", cwd=tmp_path)
    assert (ran.code, ran.json["error"]["code"]) == (2, "bad-input")


def test_the_tables_are_well_formed():
    for name, row in symptom_rows().items():
        assert row.get("rule", "driver") in RULES, name
        assert row.get("code", "known-bug") in table("codes"), name
    assert {s for bug in table("bugs")["bugs"] for s in bug["shows_as"]} <= set(symptom_rows())
    for pattern in (*fact_patterns(), *symptom_patterns()):
        assert not re.search(r"(?<!\\)[A-Z]", pattern), pattern
        if " ~ " in pattern:  # each part is sought by itself, so no `|` may span the gap
            bare = re.sub(r"\\.|\[[^]]*\]", "", pattern)
            for _ in range(3):
                bare = re.sub(r"\([^()]*\)", "", bare)
            assert "|" not in bare, pattern
        assert not matching._compiled(pattern).search(b""), pattern
