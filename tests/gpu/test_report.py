"""The run command in the report starts the image on this host's GPU."""

import shlex
import shutil
from pathlib import Path

import pytest

from imagesmith import api
from tests.cli_runner import imagesmith
from tests.report.written import commands_in, paste_into_a_terminal

pytestmark = pytest.mark.gpu

PROGRAM = (
    "import shutil, torch; "
    "print(torch.arange(5).cuda().mul(2).tolist(), shutil.disk_usage('/dev/shm').total >> 30); "
    "print(torch.cuda.get_device_name())"
)


def test_the_command_in_the_page_starts_the_image_on_the_gpu(built, tmp_path, monkeypatch):
    """tests/publish/test_report.py checks that a browser shows and copies what is read here."""
    stored = Path(built["torch"]["certificate"]).parent
    shutil.copytree(stored, tmp_path / "home/state/certificates" / stored.name)
    monkeypatch.setenv("IMAGESMITH_HOME", str(tmp_path / "home"))  # which no other test adds to
    written = imagesmith("report", "--out", tmp_path, "--json")
    print(written.out, written.err)
    commands = commands_in(tmp_path / "index.html", "this-host")
    ran = api.run(dry_run=True, tty=True)
    print("The page has:", *commands, "`run` would use:", shlex.join(ran.command), sep="\n")
    assert commands == [shlex.join(ran.command)]

    code, output = paste_into_a_terminal(f"{commands[0]} python -c {shlex.quote(PROGRAM)}")
    print(output)
    assert code == 0 and "[0, 2, 4, 6, 8] 2" in output
