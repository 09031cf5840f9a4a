"""The script with which a conda image starts its commands."""

import os
import subprocess

import pytest

from imagesmith._util import paths

ACTIVATED = ["bash", str(paths.bundled("dockerfiles") / "steps/activated")]


def prefix_after(words, variables):
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.check_output([*words, "printenv", "CONDA_PREFIX"], env=env, text=True).strip()


@pytest.mark.parametrize("level", ["0", "1"])
def test_the_hosts_conda_does_not_stop_the_activation(level):
    """Apptainer hands the variables of the user's shell to the container."""
    from_host = {"CONDA_SHLVL": level, "CONDA_PREFIX": "/home/me/miniforge3"}
    assert prefix_after(ACTIVATED, from_host) == "/opt/venv"


def test_it_activates_only_once():
    assert prefix_after([*ACTIVATED, "env", "CONDA_PREFIX=/mine", *ACTIVATED], {}) == "/mine"
