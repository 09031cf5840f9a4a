import json
import shlex

import pytest

from imagesmith.cli.main import main


@pytest.fixture
def run(capsys):
    def json_of(*words):
        code = main([*map(str, words), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return json_of


@pytest.fixture
def explain(run, tmp_path):
    def answer(log, flags=""):
        (tmp_path / "log").write_bytes(log if isinstance(log, bytes) else log.encode())
        code, fields = run("explain", tmp_path / "log", *shlex.split(flags))
        assert code == (0 if fields["findings"] else 1)
        return fields

    return answer
