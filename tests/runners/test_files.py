"""The file of targets, and the exports for CI."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.config.targets import find_target
from imagesmith.model.errors import InputError
from tests.builder.test_render import CELL, render
from tests.cli_runner import imagesmith

EXAMPLES = Path(__file__).parents[2] / "examples/fleet"
SLURM = "targets:\n  a:\n    kind: slurm\n"
SLURM += "    registry: r.example/x\n    runtime: docker\n    folder: x\n"


def tool(package, program):
    found = conda.install(package, [package], Network.from_host()).rglob(program)
    return next(path for path in found if path.is_file() and os.access(path, os.X_OK))


def test_the_example_targets():
    cluster, cloud, shelf = (
        find_target(name, EXAMPLES / "imagesmith-targets.yaml", [])
        for name in ("cluster", "cloud", "shelf")
    )
    assert (cluster.deadline, cluster.archs[80].gres) == (4 * 3600, "gpu:a100:1")
    assert (cloud.pull_secrets, shelf.archs[87]) == (("staging",), ("orin",))
    assert find_target("ssh://me@desk", None, [86]).archs == {86: ("ssh://me@desk",)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "nothing under `targets`"),
        ("schema: 2\ntargets: {a: {}}", "format 2"),
        ("targets: {b: {}}", "no target 'a'"),
        ("targets: {a: {kind: slrum}}", "needs a `kind`"),
        (SLURM, "'archs' is missing"),
        (
            SLURM + "    archs: {A100: {partiton: x}}",
            ":7: unknown key 'partiton'. Did you mean 'partition'",
        ),
        (SLURM + "    archs: {12: {}}", "no GPU has"),
        (SLURM + "    archs: {80: {}}\n    deadline: soon", ":8: deadline: 'soon' is not a time"),
        (SLURM + '    archs: {80: {partition: "a\\nb"}}', "not one line"),
        (
            "targets: {a: {kind: engines, archs: {80: 'ssh://-oProxyCommand=x'}}}",
            "address of a host",
        ),
    ],
)
def test_a_bad_file_of_targets(matrix, text, words):
    with pytest.raises(InputError) as raised:
        find_target("a", matrix(text), [])
    assert words in str(raised.value)


def test_the_workflow_passes_actionlint():
    subprocess.run(
        [
            tool("actionlint", "actionlint"),
            "-config-file",
            EXAMPLES / "actionlint.yaml",
            EXAMPLES / "github-workflow.yaml",
            EXAMPLES / "upgrade-workflow.yaml",
        ],
        check=True,
    )


def test_the_matrix_for_github():
    ran = imagesmith(
        "plan", "--arch", "80,90", "--framework", "torch==2.11.0", "--format", "github"
    )
    first, second = ran.json["include"]
    assert ran.out.count("\n") == 1 and (first["runner"], second["arch"]) == ("sm80", "90")
    assert first["script"] == f"default-{first['id']}/certify-sm80.sh"


@pytest.mark.tools
def test_bake_accepts_the_export(tmp_path):
    assert render(tmp_path / "images").code == 0
    ran = imagesmith("plan", "--arch", 80, "--framework", "torch==2.16.0", "--format", "bake")
    (tmp_path / "docker-bake.json").write_text(ran.out)
    env = os.environ | {"BUILDX_CONFIG": str(tmp_path / "buildx")}
    command = [tool("docker-buildx", "docker-buildx"), "bake", "--print"]
    (target,) = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env))[
        "target"
    ].values()
    assert (tmp_path / target["context"] / "Dockerfile").is_file()
    assert target["tags"] == [f"imagesmith:default-{CELL}"]
