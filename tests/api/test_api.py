"""The Python API gives what the commands do, and keeps its names."""

import json
from dataclasses import asdict

import pytest

from imagesmith import api
from tests.certify.records import store_record
from tests.cli_runner import imagesmith
from tests.engines import PYTHON_BASE
from tests.scan.made import library


def test_plan(capfd):
    planned = api.plan(arch=[70, "A100"], framework="torch==2.16.0", python="3.12")
    flags = ("--arch", "70,80", "--framework", "torch==2.16.0", "--python", "3.12", "--json")
    printed = imagesmith("plan", *flags).json
    for key in ("cells", "excluded"):
        (ours,), (theirs,) = getattr(planned, key), printed[key]
        assert json.loads(json.dumps(asdict(ours))).items() <= theirs.items()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"arch": 80, "python": 3.10}, "is a float"),
        ({"arch": [80, None]}, "not a word"),
        ({"arch": 80, "framework": {"torch": "2.9.1"}}, "torch==2.9.1"),
        ({"arch": 81}, "no GPU has"),
        ({"matrix": "nowhere.yaml"}, "no matrix file"),
        ({"arch": 80, "jobs": 0}, "above 0"),
        ({"arch": 80, "waive": "nothing"}, "nothing"),
        ({"arch": 80, "engine": "dokcer"}, "Did you mean 'docker'"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(api.InputError) as raised:
        api.build(**arguments)
    assert words in f"{raised.value.finding.message} {raised.value.finding.remedy}"


@pytest.mark.parametrize("function", [api.scan, api.certify])
def test_nothing_to_work_on(function):
    with pytest.raises(api.InputError, match="None is not"):
        function(None)


def test_scan(tmp_path):
    (path := tmp_path / "kernels.so").write_bytes(library("80 ptx80"))
    found = api.scan(path, arch=[75, 86, 90])
    assert found.archs == {"75": "unsupported", "86": "native", "90": "jit-only"}
    assert (found.verdict, found.files[0].sass) == ("unsupported", {"80": 1})


def test_pick(own_record):
    digest = store_record()[0].image.config_digest
    picked = api.pick(gpu="H100", driver=580)
    assert (picked.reference, picked.certificates[0].arch) == (digest, "90")
    none = api.pick(gpu="A100", driver=580)
    assert none.reference is None and "--arch 80" in none.build


def test_no_results_are_not_certified():
    assert not api.Outcome(results=()).certified


@pytest.mark.engine
def test_build_and_certify(docker, index, matrix):
    stages = []

    class Noting(api.Progress):
        def stage(self, task, stage):
            stages.append(stage)

    path = matrix(f"frameworks: {{torch: 2.11.0}}\narch: [35, 80]\nbase: {PYTHON_BASE}", "api.yaml")
    built = api.build(path, engine="docker", progress=Noting())
    (result,), (excluded,) = built.results, built.excluded
    assert (result.verdict, built.certified, excluded.arch) == ("inspected", False, "35")
    assert result.certificate.is_file() and stages
    (again,) = api.certify(result.image, arch=80, engine="docker").results
    assert (again.verdict, again.image_id) == ("inspected", result.image_id)
