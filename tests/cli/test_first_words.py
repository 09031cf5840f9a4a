"""What a newcomer reads first."""

from argparse import Namespace

import pytest

from imagesmith import api
from imagesmith.builder import disk
from imagesmith.cli.parser import COMMANDS
from imagesmith.cli.results import show_outcome
from imagesmith.resolve.lockfile import Package
from tests.certify.records import captured
from tests.cli_runner import imagesmith

pytestmark = pytest.mark.usefixtures("own_record")


def test_help_has_every_command_in_a_group_and_init_first():
    lines = imagesmith("--help").out.partition("examples:")[0].splitlines()
    listed = [line.split()[0] for line in lines if line.startswith("  ")]
    assert (listed, listed[0]) == (list(COMMANDS), "init")
    assert lines[lines.index(next(line for line in lines if "init" in line)) - 1] == "build images:"


def shown(record, capsys):
    stored = captured(record)
    absent = dict.fromkeys(("cell", "image_id", "driver_floor", "gpu", "certificate", "log"))
    judged = {key: getattr(stored, key) for key in ("arch", "verdict", "findings", "checks")}
    result = api.Result(image="app", certified_tags=(), **absent, **judged)
    show_outcome(Namespace(junit=None, json=False), api.Outcome(results=(result,)))
    return capsys.readouterr().out.splitlines()


def test_a_result_starts_with_its_meaning_and_the_next_step(capsys):
    verdict, meaning, fault, step, *_ = shown("wrong-topk", capsys)
    assert (verdict, meaning) == ("app: failed", "  It does not work correctly on sm_90.")
    assert fault.startswith("  wrong-value: ") and step.startswith("    Do not use")


def test_a_note_that_needs_no_action_is_the_last_line(capsys):
    lines = shown("torch", capsys)
    note = "cuFFT assembles its kernels from PTX when a plan is made. No action is needed."
    assert lines[1].startswith("  It works on sm_90") and lines[-1] == f"  runtime-ptx: {note}"


@pytest.mark.parametrize(
    ("flags", "is_said"),
    [
        ("--arch 80 --cuda 13.0", True),
        ("--arch 80 --cuda 13.0 --driver 580", False),
        ("--arch A100@580 --cuda 13.0", False),
        ("--arch B200 --cuda 12.8", False),  # no older driver knows that GPU
    ],
)
def test_the_drivers_that_are_left_out(flags, is_said):
    said = imagesmith("plan", "--framework", "cupy", *flags.split()).err
    assert ("needs driver 580 or later" in said, "--driver" in said) == (is_said, is_said)


@pytest.mark.parametrize(("size", "words"), [(2 * 10**9, "2.0 GB, and"), (None, "estimates")])
def test_what_a_build_will_download_and_store(tmp_path, size, words):
    file = {"name": "a-1-py3-none-any.whl", "sha256": "0" * 64, "size": size}
    package = Package(name="a", version="1", layer="extras", files=[file])
    said = disk.describe([package], {tmp_path: 7 * 10**9})
    assert words in said and f"7.0 GB in {tmp_path}" in said
