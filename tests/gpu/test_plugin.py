"""The example plugin's framework and library, on this host's GPU."""

import os
from pathlib import Path

import pytest

from tests.cli_runner import in_new_python

pytestmark = pytest.mark.gpu

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
POINTS = """
[imagesmith.frameworks]
cudacore = imagesmith_example.cudacore
[imagesmith.libraries]
einops = imagesmith_example.einops
"""


@pytest.mark.parametrize(
    ("text", "check"),
    [
        ("frameworks: cudacore", "cudacore.square"),
        ("frameworks: torch\npip: einops", "einops.rearrange"),
    ],
)
def test_certified(arch, source_flags, matrix, tmp_path, text, check):
    (info := tmp_path / "imagesmith_example-1.0.dist-info").mkdir()  # this needs no index
    (info / "METADATA").write_text("Name: imagesmith-example\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(POINTS)
    flags = ["--matrix", matrix(text), "--arch", arch, "--json", *source_flags]
    path = [str(EXAMPLE), str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    ran = in_new_python("build", *flags, env={"PYTHONPATH": os.pathsep.join(path)})
    assert ran.json["results"], ran.out
    statuses = {each["name"]: each["status"] for each in ran.result["checks"]}
    assert (ran.result["verdict"], statuses.get(check)) == ("certified", "native"), ran.out
