"""The search's rules on records from a GPU, and whole searches through a real engine."""

import math
import random

import pytest

from imagesmith import api
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages
from imagesmith.config.trial import Trial
from imagesmith.history.search import Observation, next_release, remaining_range, symptom_of
from tests.certify.records import captured
from tests.cli_runner import codes, imagesmith
from tests.engines import PYTHON_BASE


def seen(record):
    certificate = captured(record)
    statuses = {check.name: check.status for check in certificate.checks}
    return Observation(certificate.verdict, statuses, [each.code for each in certificate.findings])


@pytest.mark.parametrize(
    ("record", "outcome"),
    [("wrong-topk", "bad"), ("torch", "good"), ("torch-other-arch", "skipped")],
)
def test_what_a_run_says_of_the_symptom(record, outcome):
    assert symptom_of(seen("wrong-topk"), []).outcome_of(seen(record)) == outcome


def test_an_error_is_never_bad():
    fault = seen("wrong-topk")
    error = Observation("error", fault.checks, fault.codes)
    assert symptom_of(error, []) is None and symptom_of(fault, []).outcome_of(error) == "skipped"


def test_only_the_users_own_failure_counts_if_there_is_one():
    symptom = symptom_of(seen("own-faulty"), ["faulty."])
    assert str(symptom).startswith("faulty.check_wrong")
    passed = dict.fromkeys(symptom.checks, "native") | {"torch.sort": "failed"}
    assert symptom.outcome_of(Observation("failed", passed, ["wrong-value"])) == "good"
    assert symptom.outcome_of(seen("wrong-topk")) == "skipped"


@pytest.mark.parametrize("seed", range(40))
def test_the_search_closes_in_on_the_first_bad_one(seed):
    chance = random.Random(seed)
    releases = list(map(str, range(chance.randint(2, 40))))
    first = chance.randrange(1, len(releases))
    broken = {each for each in releases[1:-1] if seed % 2 and chance.random() < 0.3}
    outcomes = {releases[0]: "good", releases[-1]: "bad"}
    while version := next_release(releases, outcomes):
        truth = "bad" if int(version) >= first else "good"
        outcomes[version] = "skipped" if version in broken else truth
    good, *between, bad = remaining_range(releases, outcomes)
    assert int(good) < first <= int(bad) and set(between) <= broken
    assert broken or len(outcomes) <= 2 + math.ceil(math.log2(len(releases) - 1))


def test_the_users_pins_give_way_to_the_release_on_trial():
    files = Packages(
        ("torch==2.9.1", "torchvision==0.24.1", "ops[fast]<2; os_name == 'posix'"),
        locked=("torch==2.9.1", "nvidia-cublas-cu12==12.8.4.1", "ops==1.0", "tiny==1.0"),
    )
    torch = Trial("torch", "2.11.0").packages(files, Matrix())
    assert torch.requirements[:2] == ("torch==2.11.0", "torchvision")
    assert torch.locked == ("ops==1.0", "tiny==1.0")
    ops = Trial("ops", "3.0").packages(files, Matrix())
    assert ops.requirements == (*files.requirements[:2], 'ops[fast]==3.0; os_name == "posix"')
    vision = Trial("torchvision", "0.26.0").packages(files, Matrix())
    assert vision.requirements[:2] == ("torch", "torchvision==0.26.0")
    assert Trial("tiny", "2.0").packages(files, Matrix()).requirements[-1] == "tiny==2.0"


@pytest.fixture
def path(docker, index, matrix):
    return matrix(f"pip: [fast-ops==1.0]\narch: 75\nbase: {PYTHON_BASE}", "bisected.yaml")


@pytest.mark.engine
def test_an_interrupted_search_goes_on_and_ends_with_the_diff(path, docker):
    class Interrupting(api.Progress):
        def notice(self, message):
            if message == "fast-ops 1.0: good":
                raise KeyboardInterrupt

    asked = {"good": "1.0", "bad": "1.7", "matrix": path, "engine": "docker"}
    with pytest.raises(KeyboardInterrupt):
        api.bisect("fast_ops", **asked, progress=Interrupting())
    found = api.bisect("fast-ops", **asked)
    assert [(step.version, step.outcome, step.result.reused) for step in found.steps] == [
        ("1.7", "bad", True),
        ("1.0", "good", True),
        ("1.4", "good", False),
        ("1.6", "bad", False),
        ("1.5", "bad", False),
    ]
    assert (found.last_good, found.first_bad, found.exit_code) == ("1.4", "1.5", 0)
    suspects = [(each.name, each.after) for each in found.diff.changes if each.suspect]
    assert suspects == [("sm_75", "unsupported"), ("fast-ops", "1.5")]
    assert not path.with_suffix(".lock").exists()
    assert all(":bisect-" in step.result.image for step in found.steps)


@pytest.mark.engine
def test_a_release_that_cannot_be_built_is_skipped(path):
    def bisect(good, bad):
        flags = ["--good", good, "--bad", bad, "--matrix", path, "--engine=docker", "--json"]
        return imagesmith("bisect", "fast-ops", *flags)

    ran = bisect("1.1", "1.5")
    assert [step["outcome"] for step in ran.json["steps"]] == ["bad", "good", "skipped", "good"]
    assert (ran.code, ran.json["first_bad"]) == (0, "1.5")
    assert (bisect("1.0", "1.3").code, codes(bisect("1.5", "1.7").json)) == (
        3,
        ["nothing-to-bisect"],
    )
    assert "The newest are 1.7, 1.6" in bisect("1.0", "9").err
