import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from imagesmith._util import paths
from imagesmith.certify.judge import judge
from imagesmith.compat import toolkits
from imagesmith.compat.bugs import matching_bugs, suspected_bugs
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.compat.tables import bundled, table
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import InputError
from tests.certify.records import captured
from tests.cli_runner import codes, imagesmith

TORCH = """
[[releases]]
versions = ["9.1.0"]
python = ["3.12", "3.16"]
default = "19.10"
builds = [{ cuda = "19.10", cudnn = "15.1.0", sass = [90, 190] }]
"""
TOOLKITS = '[toolkits]\n"19.10" = { driver = "900.10", gcc = 20, ptx = "15.0" }\n'
BUG = """
[[bugs]]
id = "{id}"
framework = "torch"
versions = ["{version}"]
confirmed = {confirmed}
symptom = "sort hangs"
fix = "Use another release."
source = "our tracker"
"""


def recipe(name):
    shared = recipes()[name]  # it remembers its releases
    return type(shared)(replace(shared.plugin))


def verdict(version, cuda):
    certificate = captured("torch")
    certificate.image.declared = None
    for started in certificate.record.processes[1:]:
        started.versions.version, started.versions.cuda = version, cuda
    return judge(certificate.record, certificate.scan, certificate.question()).verdict


def test_plan_takes_a_new_release_toolkit_and_gpu_from_the_users_files(facts, no_index):
    flags = ("plan", "--json", "--framework", "torch==9.1.0", "--cuda=19.10", "--cudnn=15")
    (guessed,) = imagesmith(*flags, "--arch", "190").json["cells"]
    assert codes(guessed, "warnings") == ["unknown"] * 3 + ["index-unreachable"]

    archs = '190 = { first = "19.10", gpus = ["Z100"] }'
    facts(torch=TORCH, toolkits=TOOLKITS, archs=archs, cudnn='"15.0" = { cuda = [19] }')
    plan = imagesmith(*flags, "--arch", "NVIDIA Z100-SXM,80").json
    (cell,), (excluded,) = plan["cells"], plan["excluded"]
    assert (cell["id"], cell["warnings"]) == ("torch9.1.0-cuda19.10-cudnn15-py3.12-sm190", [])
    assert codes(excluded, "reasons") == ["arch-not-built"]


def test_the_examples_in_the_manual_are_valid(facts):
    page = (Path(__file__).parents[2] / "docs/reference/plugins.md").read_text()
    examples = dict(re.findall(r"```toml\n# (\w+)\.toml\n(.*?)```", page, re.DOTALL))
    facts(**{name: text.encode() for name, text in examples.items()})
    assert len(examples) == 5
    assert all(table(name) != bundled(name) for name in examples)


@pytest.mark.parametrize("name", recipes())
def test_the_newest_bundled_row_is_a_pattern_for_a_users_row(facts, name):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
        return (
            f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else repr(value).lower()
        )

    row = bundled(name)["releases"][-1]
    facts(**{name: f"releases = [{toml(row | {'versions': ['99.0.0']})}]"})
    theirs, ours = (recipe(name).builds(version) for version in ("99.0.0", row["versions"][0]))
    assert [(b.cuda, b.sass, b.pythons, bool(b.doubt)) for b in theirs] == [
        (b.cuda, b.sass, b.pythons, bool(b.doubt)) for b in ours
    ]


def test_a_users_file_cannot_lift_a_known_bug(facts):
    facts(
        bugs=BUG.format(id="torch-topk-illegal-access", version="1.12.0", confirmed="false"),
        torch=TORCH.replace("9.1.0", "1.12.0").replace("19.10", "11.6"),
    )
    assert verdict("1.12.0+cu116", "11.6") == "failed"
    facts(bugs="bugs = []")
    assert verdict("1.12.0+cu116", "11.6") == "failed"


def test_a_users_own_bug_blocks_even_where_the_bundled_row_only_suspects(facts):
    assert verdict("1.12.1", "11.3") == "certified"
    facts(bugs=BUG.format(id="torch-topk-illegal-access", version="1.12.1", confirmed="true"))
    assert verdict("1.12.1", "11.3") == "failed"
    assert len(matching_bugs("torch", "1.12.1", "11.3", 90)) == 1
    assert all(bug.shows_as for bug in suspected_bugs("torch", "1.12.1", "11.3", 90))


def test_a_users_toolkit_neither_clears_ptx_in_a_scan_nor_gives_a_certificate_its_floor(facts):
    facts(toolkits=TOOLKITS.replace("900.10", "400") + '[minor_compatibility]\n12 = "400"')
    assert not toolkits.compiles_ptx("580", "15.0")
    assert toolkits.driver_floor_of(["torch"], "19.10", 80) is None
    assert toolkits.driver_floor_of(["thrustrtc"], "19.10", 80) is None
    assert toolkits.driver_floor_of(["torch"], "12.8", 80) == "525.60.13"


def test_a_users_toolkit_excludes_an_older_driver(facts):
    facts(toolkits=TOOLKITS)
    assert toolkits.against_driver("19.10", 90, "890").code == "driver-too-old"
    facts(toolkits=TOOLKITS + '[minor_compatibility]\n19 = "880"')
    assert toolkits.against_driver("19.10", 90, "890") is None


def test_bundled_rows_hold_and_the_users_build_can_still_be_asked_for(facts):
    before = recipe("torch").builds("2.11.0")
    facts(
        torch=TORCH.replace("9.1.0", "2.11.0"),
        toolkits='[toolkits]\n"13.0" = { driver = "400", gcc = 20, ptx = "9.0" }',
        archs='70 = { first = "8.0", gpus = ["A100", "SXM4", "V-X"] }\n190 = { first = "19.1" }',
        cudnn='"9.11" = { cuda = [11] }\n"9.30" = { cuda = [12], oldest_arch = 50 }',
    )
    *same, added = recipe("torch").builds("2.11.0")
    assert (same, added.local, added.on_request) == (before, "cu1910", True)
    assert toolkits.paired_driver("13.0") == "580.65.06"
    assert toolkits.against_arch("13.0", 70).code == "arch-dropped"
    assert list(map(parse_arch, ["A100-SXM4", "v x", "130"])) == [80, 70, 130]
    for cudnn in ("9.11", "9.30"):
        assert toolkits.against_cudnn("12.8", cudnn, 70).code == "arch-dropped"


@pytest.mark.parametrize("name", ["cupy", "jax", "tvm"])
def test_adding_a_toolkit_takes_no_build_away(facts, name):
    def offered():
        version = {"cupy": "14.2.0", "jax": "0.12.1", "tvm": "0.27.0"}[name]
        return [b.cuda for cuda in ("13.8", "13.9") for b in recipe(name).builds(version, cuda)]

    assert {"13.8", "13.9"} <= set(offered())
    facts(toolkits=TOOLKITS.replace("19.10", "13.9"))
    assert {"13.8", "13.9"} <= set(offered())


@pytest.mark.parametrize(
    "data",
    [
        f"format = 1{TORCH}".encode("utf-8-sig"),
        f"format = 1{TORCH}".replace("\n", "\r\n").encode("utf-16"),
        f"\ufeffformat = 1{TORCH}".encode("utf-16-be"),
        f"format = 1{TORCH}".replace('"19.10"', "19.10").replace("[90,", '["90",').encode(),
    ],
    ids=["bom", "crlf-utf16", "utf16-be", "numbers"],
)
def test_files_as_other_editors_and_people_write_them(facts, data):
    (facts(torch=data) / ".#torch.toml").symlink_to("an editor's lock")
    (build,) = recipe("torch").builds("9.1.0")
    assert (build.cuda, build.sass, build.doubt) == ("19.10", (90, 190), None)


@pytest.mark.parametrize(
    ("name", "text", "message", "remedy"),
    [
        ("scan", "", "cannot add to 'scan'", "Rename or remove"),
        ("runtime_ptx", 'torch = "fine"', "cannot add to 'runtime_ptx'", "Rename or remove"),
        ("pytorch", TORCH, "cannot add to 'pytorch'", "'torch'?"),
        ("torch", "[scan]\nmay_lack_code = true", "'scan' cannot be set", "Remove"),
        ("archs", '190 = { first = "19.1", tegra = true }', "190: 'tegra' cannot", "Remove"),
        ("toolkits", '[minor_compatibility]\n10 = "300"', "from 11 on", "14"),
        ("torch", TORCH.encode(), "'format' is missing", "format = 1"),
        ("torch", b"format = 2", "later than 1", "Upgrade"),
        ("torch", b"format = true", "is not a format number", "format = 1"),
        ("torch", "format = 1\né = 1".encode("latin-1"), "2: this is not UTF-8", "Save"),
        ("torch", "format = 1\na = '#é'".encode("latin-1"), "is not UTF-8", "Save"),
        ("torch", TORCH.replace('"9.1.0"', "9.1.0"), "line 4", "in quotes"),
        ("torch", TORCH.replace("releases", "release"), "no key 'release'", "'releases'?"),
        ("torch", TORCH.replace("cudnn", "cudn"), "releases #1, builds #1: there is", "'cudnn'?"),
        ("torch", TORCH.replace("python", "# python"), "#1: the key 'python' is missing", "Add"),
        ("torch", TORCH.replace('["9.1.0"]', '"9.1.0"'), "versions: it is not a list", "brackets"),
        ("torch", TORCH.replace('"9.1.0"', ""), "versions: it is not a list of one", "Fill"),
        ("torch", TORCH.replace("9.1.0", "1.12"), "'1.12' is not a release", '"2.17.0"'),
        ("torch", TORCH.replace("3.12", "3.17"), "python: ['3.17', '3.16'] is not a", "oldest"),
        ("torch", TORCH.replace("[90,", "[9.0,"), "sass #1: '9.0' is not an arch", "90"),
        ("torch", TORCH.replace('t = "19.10', 't = "19.1'), "not among the builds", "Add"),
        ("torch", TORCH * 2, "release 9.1.0 is listed twice", "Keep one"),
        ("toolkits", TOOLKITS.replace('"19.10"', "19.10"), "toolkits, 19: '19' is not", "quotes"),
        ("toolkits", TOOLKITS.replace("gcc", "gc"), "toolkits, 19.10: there is no", "'gcc'?"),
        ("cudnn", '"15.0" = 19', "15.0: it is not a table", "key = value"),
        ("archs", '190 = { gpus = ["Z100"] }', "190: the key 'first' is missing", "Add"),
        ("archs", '90 = { gpu = ["Z100"] }', "90: there is no key 'gpu'", "'gpus'?"),
        ("archs", '90 = { gpus = ["z(1"] }', "plain name", "RTX"),
        ("bugs", BUG.format(id="x", version="1.0.0", confirmed='"no"'), "true or false", "quotes"),
        (
            "jax",
            "[[releases]]\nversions = ['9.0.0']\npython = [3.9, 3.10]\n"
            "plugins = [{ built_with = 13.0, cuda = [12.6, 13.0], sass = [80] }]",
            "plugins #1: built_with and cuda are not of one major",
            "of its own",
        ),
        (
            "cupy",
            'releases = [{ versions = ["99.0.0"], python = [3.9, 3.10], cuda = [19.0, 19.1] }]',
            "cuda: no known toolkit is from 19.0 to 19.1",
            "toolkits.toml",
        ),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_next_step(facts, name, text, message, remedy):
    folder = facts(**{name: text})
    with pytest.raises(InputError) as raised:
        table("scan")
    assert raised.value.finding.message.startswith(f"{folder / name}.toml:")
    assert message in raised.value.finding.message
    assert remedy in raised.value.finding.remedy


def test_a_bad_file_stops_a_command_but_not_the_help(facts):
    (facts() / "torch.toml").mkdir()
    ran = imagesmith("plan", "--arch", "80", "--json")
    assert (ran.code, ran.json["error"]["code"]) == (2, "bad-input")
    assert "torch.toml: it is not a file" in ran.err
    assert imagesmith("--help").code == 0


def test_the_folder_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("IMAGESMITH_HOME")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert paths.config_dir() == tmp_path / "imagesmith"


def test_with_no_files_nothing_is_imported_to_read_them():
    code = "import sys, imagesmith.compat.tables as t; t.table('torch'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "imagesmith.compat.user"} & set(modules)
