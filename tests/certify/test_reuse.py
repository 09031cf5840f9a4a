"""When a stored run is judged again, and when the GPU is asked anew."""

import json
import threading
from dataclasses import replace

import pytest

from imagesmith.certify import certifier, reuse
from imagesmith.gpu.discovery import Gpu
from imagesmith.gpu.lock import lock_gpu
from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import HostError
from imagesmith.model.verdict import Policy
from imagesmith.oci.image import Image
from imagesmith.runners.container import ContainerRunner
from imagesmith.runners.interface import Options
from imagesmith.runners.suite_files import suite_hash
from imagesmith.store.ledger import read_ledger, store_withdrawal
from tests.certify.records import captured, store_record
from tests.certify.test_certifier import DIGEST, Tags, certify_here

TESTED = captured("torch").gpu
H100 = Gpu(0, TESTED.uuid, TESTED.name, 90, TESTED.driver, 0, 1, 1)


@pytest.fixture
def certify(own_record, monkeypatch):
    """Gives the result, and what was done for it."""

    def run(name="torch", gpus=(H100,), digest=DIGEST, scan=None, **options):
        found, done = captured(name), set()
        found.record.suite = suite_hash()
        for process in filter(lambda process: process.gpu, found.record.processes):
            process.gpu.uuid = TESTED.uuid
        monkeypatch.setattr(
            ContainerRunner, "_run_suite", lambda *_: done.add("run") or found.record
        )
        scan = scan or (lambda *_: done.add("scan") or found.scan)
        monkeypatch.setattr(certifier, "scan_image", scan)
        image = Image(digest, "linux/amd64", (), {}, {}, (), "", ())
        chosen = Options(**{"reuse": True, **options})
        return certify_here(Tags(), gpus, chosen, image, "app"), done

    return run


def test_the_same_question_needs_no_run_and_no_new_certificate(certify):
    first, _ = certify()
    again, done = certify()
    assert (done, again.verdict, again.certificate) == (set(), "certified", first.certificate)
    assert again.certified_tags == first.certified_tags and again.ran_at and not first.ran_at


def test_todays_flags_apply_and_the_time_of_the_run_stays(certify):
    certify()
    strict, done = certify(policy=Policy(strict=True))
    assert (done, strict.verdict, certify()[0].verdict) == (set(), "jit-only", "certified")
    times = sorted(entry.created for entry in read_ledger().entries)
    assert len(times) == 3 and (times[-1] - times[0]).total_seconds() < 0.001


@pytest.mark.parametrize(
    "change",
    [
        {"reuse": False},
        {"digest": "sha256:" + "cd" * 32},
        {"gpus": (replace(H100, driver="590.44.01"),)},
        {"gpus": (replace(H100, uuid="GPU-other"),)},
        {"gpus": ()},
        {"checks": (CheckFile("mine", "torch", ("check_a",), "00"),)},
        {"policy": Policy(frameworks=("torch",))},
        {"interpreter": "/usr/bin/python3"},
        {"gpu_access": "cdi"},
        {"timeout": 0.001},
    ],
)
def test_any_other_question_gets_a_run(certify, change):
    certify()
    assert "run" in certify(**change)[1]


def test_a_new_suite_gets_a_run_and_a_new_scanner_a_scan(certify, monkeypatch):
    certify()
    assert certify(extensions=("ops",))[1] == {"scan"}
    monkeypatch.setattr(reuse, "_scanner", lambda: b"newer")
    assert certify(extensions=("ops",))[1] == {"scan"}
    monkeypatch.setattr(reuse, "suite_hash", lambda: "sha256:newer")
    assert "run" in certify()[1]


def test_an_older_pass_outlives_nothing(certify):
    certify()
    assert certify("crash", reuse=False)[0].verdict == certify()[0].verdict == "failed"
    certify(reuse=False)
    store_withdrawal(DIGEST, 90, "bad")
    assert "run" in certify()[1]


@pytest.mark.parametrize("word", ["failed", "withdrawn"])
def test_judging_again_does_not_lift_what_was_found_meanwhile(certify, word):
    def slow_scan(*_):
        store_record("crash", DIGEST) if word == "failed" else store_withdrawal(DIGEST, 90, "")
        return captured("torch").scan

    certify()
    with pytest.raises(HostError, match="since this run was asked for"):
        certify(extensions=("ops",), scan=slow_scan)
    assert read_ledger().standing()[DIGEST][90].verdict == word


@pytest.mark.parametrize("name", ["jit-at-import", "hang"])
def test_an_error_or_a_hang_is_tried_again(certify, name):
    certify(name)
    assert certify()[0].verdict == "certified"


def test_a_stored_verdict_is_not_believed(certify):
    path = certify("crash")[0].certificate
    path.write_text(json.dumps(json.loads(path.read_text()) | {"verdict": "certified"}))
    result, _ = certify()
    assert (result.verdict, result.certified_tags) == ("failed", ())
    result.certificate.write_text("{")
    assert "run" in certify()[1]


def test_one_suite_on_each_gpu(own_record):
    gpus, told, got = [H100, replace(H100, uuid="GPU-2")], threading.Event(), []

    def third():
        with lock_gpu(gpus, lambda _: told.set()) as gpu:
            got.append(gpu)

    with lock_gpu(gpus, print) as first:
        with lock_gpu(gpus, print) as second:
            (thread := threading.Thread(target=third)).start()
            assert told.wait(10) and not got
        thread.join()
    assert [first, second, *got] == [gpus[0], gpus[1], gpus[1]]
