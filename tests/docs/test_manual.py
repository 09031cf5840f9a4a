"""The manual agrees with the program. `scripts/docs` checks its own links."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from imagesmith.certify.reuse import suite_checks
from imagesmith.cli.parser import make_parser
from imagesmith.config.matrix_file import load_matrix
from imagesmith.config.targets import find_target
from imagesmith.frameworks.registry import recipes
from tools import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("name", reference.pages())
def test_the_generated_pages_are_up_to_date(name):
    written = (reference.FOLDER / name).read_text()
    assert written == reference.pages()[name], "run `python -m tools.reference`"


def test_each_flag_is_described_once():
    rows = re.findall(r"(?m)^\| `-.*", (reference.FOLDER / "flags.md").read_text())
    assert rows
    assert len(rows) == len(set(rows))


def test_the_section_of_a_command_leads_to_exactly_its_flags():
    page = (reference.FOLDER / "flags.md").read_text()
    sections = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", page))

    def flags_in_table(title):
        usages = re.findall(r"(?m)^\| `(-.*?)` \|", sections[title])
        return set(re.findall(r"--[a-z-]+", " ".join(usages)))

    for command, parser in reference._command_parsers().items():
        listed = flags_in_table(command)
        links = re.findall(r"\[(.*?)\]\(#.*?\)(?: \(without (.*?)\))?", sections[command])
        for name, left_out in links:
            if name.startswith("`"):
                listed.update(name.strip("`").split(", "))
            else:
                listed |= flags_in_table(name.capitalize()) - set(re.findall(r"[\w-]+", left_out))
        flags = {flag for flag in parser._option_string_actions if flag.startswith("--")}
        assert listed | {"--json", "--help"} == flags, command


def test_the_table_of_frameworks_has_the_number_of_checks():
    page = (reference.FOLDER / "frameworks.md").read_text()
    counts = dict(re.findall(r"(?m)^\| `(\w+)`.* \| (\d+) \|$", page))
    assert counts == {name: str(len(suite_checks()[name])) for name in recipes()}


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_the_links_into_the_manual(name):
    links = re.findall(r"\]\(([^):#]+)(?:#([^)]+))?\)", (ROOT / name).read_text())
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], anchor


def test_the_commands_in_the_manual_have_real_flags():
    parser = make_parser()
    commands = []
    for page in PAGES:
        script = "".join(blocks(page, "sh") + blocks(page, "console"))
        commands += re.findall(r"(?m)(?:^|bin/|[|$] )imagesmith ([^#&|>\n]*)", script)
    assert len(commands) > 100
    for line in commands:
        assert parser.parse_args(shlex.split(line)).run, line


def test_the_files_in_the_guides_are_valid(matrix):
    (project,) = blocks(ROOT / "docs/how-to/build-your-project.md", "yaml")
    assert load_matrix(matrix(project)).arch == (80, 90)
    (targets,) = blocks(ROOT / "docs/how-to/clusters.md", "yaml")
    kinds = [find_target(name, matrix(targets), []).kind for name in ("hpc", "cloud")]
    assert kinds == ["slurm", "kubernetes"]


@pytest.mark.engine
@pytest.mark.slow
def test_the_tutorial(embedded, tmp_path):
    """Each command prints the lines that stand below it. `...` is for those left out."""
    session = "".join(blocks(ROOT / "docs/tutorial.md", "console"))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env, folder = os.environ | {"PATH": path, "IMAGESMITH_ENGINE": "embedded"}, tmp_path
    for step in re.split(r"(?m)^\$ ", session)[1:]:
        line, *expected = step.splitlines()
        script = f"{line}; status=$?; pwd; exit $status"
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True
        )
        *printed, folder = done.stdout.splitlines()
        assert done.returncode == ("jit-only" in step), done.stdout + done.stderr
        assert [each for each in expected if each not in (*printed, "...", "")] == [], printed
    assert (tmp_path / "ranker/report/index.html").exists()
