"""A group of options gives the flags, the keywords and their conversion."""

import inspect
import pydoc
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from imagesmith import api
from imagesmith.cli.parser import COMMANDS, make_parser, parse_command_line
from imagesmith.options.arguments import Words
from imagesmith.options.cells import Cells, read_cells
from imagesmith.options.testing import read_testing

PARSERS = make_parser()._subparsers._group_actions[0].choices
FUNCTIONS = {
    name: getattr(api, name + "_" if name in ("list", "import") else name)
    for name in COMMANDS
    if name != "completion"
}
WITHOUT_A_FLAG = {"progress", "password", "workload", "tty", "start"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_keyword_is_a_flag(name):
    flags = {action.dest for action in PARSERS[name]._actions}
    assert inspect.signature(FUNCTIONS[name]).parameters.keys() - WITHOUT_A_FLAG - flags == set()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_unknown_keyword_is_a_type_error(name):
    with pytest.raises(TypeError, match="got an unexpected keyword argument 'arhc'"):
        FUNCTIONS[name](arhc=80)


def test_a_keyword_of_another_command_is_a_type_error():
    with pytest.raises(TypeError, match=r"plan\(\) got an unexpected keyword argument 'upgrade'"):
        api.plan(arch=80, upgrade=True)


def test_help_shows_each_keyword_with_its_type_and_default():
    shown = pydoc.plain(pydoc.render_doc(api.build))
    assert "timeout: int = 120" in shown and "locked: bool = False" in shown
    assert "**options" not in shown
    hints = typing.get_type_hints(api.build)
    assert (hints["cuda"], hints["return"]) == (Words, api.Outcome)


def test_a_missing_keyword_and_none_both_give_the_default():
    assert read_cells(None, {}) == read_cells(None, {"arch": None, "locked": None}) == Cells()
    testing = read_testing({"timeout": None})
    assert (testing.timeout, testing.gpu_access, testing.workload) == (120, "auto", ())


def test_flags_and_keywords_give_the_same_values():
    line = "bisect x --good 1 --bad 2 --gpu 80 --arch 90 --wheel a.whl --from-source --timeout 9"
    flags = vars(parse_command_line([*line.split(), "--", "python", "a b"]))
    keywords = {
        "arch": [80, "90"],
        "wheel": Path("a.whl"),
        "from_source": True,
        "timeout": 9,
        "workload": "python 'a b'",
    }
    cells = Cells(arch=("80", "90"), wheel=(Path.cwd() / "a.whl",), from_source=True)
    assert read_cells(None, flags) == read_cells(None, keywords) == cells
    testing = read_testing(flags)
    assert testing == read_testing(keywords)
    assert (testing.timeout, testing.workload) == (9, ("python", "a b"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("certify app -- python --json", {"image": "app", "workload": ["python", "--json"]}),
        ("certify --strict -- app", {"image": "app", "workload": None}),
        ("export --out x -- app", {"images": ["app"], "workload": None}),
        ("export app --out x -- true", {"images": ["app"], "workload": ["true"]}),
    ],
)
def test_the_words_after_two_dashes(line, expected):
    options = vars(parse_command_line(line.split()))
    assert {name: options.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("certify app --timeout 0 -- true", "not a whole number"),
        ("certify app --strikt -- true", "no flag --strikt"),
        ("certify app other -- true", "'other' belongs to no flag"),
        ("certify app --", "No command follows"),
        ("bisect --good 1 --bad 2 -- true", "required: NAME"),
    ],
)
def test_a_mistake_before_two_dashes_is_named(line, message):
    with pytest.raises(api.InputError, match=message):
        parse_command_line(line.split())


def test_the_parser_and_the_api_import_no_workflow():
    code = (
        "import sys, imagesmith.api, imagesmith.cli.main as cli; cli.make_parser();"
        "print([name for name in sys.modules if 'workflows' in name or 'answers' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
