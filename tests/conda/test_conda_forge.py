"""What is locked from the real conda-forge, beside micromamba's answer on the same day."""

import json

import pytest

from tests.conda.channel import run_tool
from tests.conda.conftest import locked_conda

pytestmark = [pytest.mark.tools, pytest.mark.slow]


def micromambas(judges, project, home):
    command = [judges.micromamba, "create", "--dry-run", "--json", "--no-rc", "-p", home / "judged"]
    printed = run_tool([*command, "-f", project.folder / "environment.yml"], home, "12.9")
    return json.loads(printed)["actions"]["LINK"]


@pytest.mark.parametrize(
    "specs",
    [
        "python=3.12, openmm=8.3",
        "python=3.11, 'lightgbm=4.4.0=cuda*'",
        "python=3.11, cuda-python",
        "python=3.12, cupy",
        "ripgrep",
    ],
)
def test_the_lock_and_the_lock_of_its_export(project, judges, tmp_path, specs):
    header = "channels: [conda-forge]\n"
    project.write("project: .", {"environment.yml": f"{header}dependencies: [{specs}]"})
    records = micromambas(judges, project, tmp_path)
    judged = sorted("{name}-{version}-{build}".format(**record) for record in records)
    assert locked_conda(project, arch="A100@575.57") == judged

    lines = "".join("  - {name}={version}={build}\n".format(**record) for record in records)
    exported = f"name: lab\n{header}dependencies:\n{lines}prefix: /home/someone/envs/lab\n"
    project.write("project: .", {"environment.yml": exported})
    assert locked_conda(project, arch="A100@575.57", upgrade=True) == judged
