"""The script with which a conda image starts its commands."""

import os
import subprocess

import pytest

from imagesmith._util import paths
from imagesmith.builder.activation_script import Activation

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


SCRIPT = """\
#!/bin/sh
# export COMMENTED=1; it's no statement
export HOME_OF_TOOL="$CONDA_PREFIX/share/tool" # a comment
export LIB=${HOME_OF_TOOL}/lib; export QUOTED='a $b; "c" # d'
export BACKUP="${BACKUP:-}" TWO=2
inner=7
LATER="x$inner"
export LATER
if [ -n "$DATA" ]; then export OLD_DATA=$DATA; fi
if [ -d ${CONDA_PREFIX}/share ]; then
    export "DATA=$CONDA_PREFIX/share"
    if [ -f "$CONDA_PREFIX/absent" ]
    then
        export MODE=a
    else
        export MODE=b
    fi
elif [ -d $CONDA_PREFIX/Library ]; then
    export DATA=$CONDA_PREFIX/Library
else
    export DATA=none
fi
export FLAGS="$FLAGS -O2"
export MACHINE=$(uname -m)
export CHANGED=1
[ -z "$HOME" ] || CHANGED=2
export GONE=1
unset GONE
never_called() {
    export IN_FUNCTION=1
    return 0
}
case $HOME in
    /nowhere) export IN_CASE=1 ;;
esac
[ -e /nowhere ] && {
    export IN_GROUP=1
}
export LAST=1
[ -e /nowhere ] || return
export AFTER_RETURN=1
"""


def test_the_variables_for_the_images_settings_are_those_that_bash_always_gives(tmp_path):
    (tmp_path / "share").mkdir()
    activation = Activation(os.path.exists, {"CONDA_PREFIX": str(tmp_path)})
    activation.follow(SCRIPT)
    variables = activation.variables
    assert list(variables) == ["HOME_OF_TOOL", "LIB", "QUOTED", "LATER", "DATA", "LAST"]

    (tmp_path / "script").write_text(SCRIPT)
    for from_outside in ({}, dict.fromkeys(variables, "other"), variables):
        env = {"PATH": os.environ["PATH"], "CONDA_PREFIX": str(tmp_path), **from_outside}
        lines = subprocess.check_output(["bash", "-c", ". ./script; env"], cwd=tmp_path, env=env)
        assert {f"{n}={v}" for n, v in variables.items()} <= set(lines.decode().splitlines())
