"""The coordinator and the judging of what comes back, with a scheduler in memory."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from imagesmith._util.network import Network
from imagesmith.certify import certifier
from imagesmith.certify.certifier import Certifier
from imagesmith.config import targets
from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress, Task
from imagesmith.oci.image import Image
from imagesmith.runners.backend import Backend, State
from imagesmith.runners.interface import Options
from imagesmith.runners.remote import RemoteRunner
from imagesmith.runners.results import Report
from imagesmith.runners.slurm import read_state
from imagesmith.store.certificate import Certificate
from imagesmith.store.ledger import store_withdrawal
from tests.certify.records import captured
from tests.certify.test_certifier import Tags
from tests.runners.replay import suite_output

A100 = {"uuid": "GPU-a", "name": "A100", "arch": 80, "integrated": False}
H100 = {"uuid": "GPU-b", "name": "H100", "arch": 90, "integrated": False}


class Scheduler(Backend):
    """Each job goes through `course`, a state for each time that it is asked after."""

    def __init__(self, course=("pending", "running", "ended"), record="torch", facts=(), **found):
        self.course, self.record, self.facts, self.found = course, record, dict(facts), found
        self.jobs, self.submitted, self.most, self.calls = {}, 0, 0, 0

    def require(self, ticket):
        pass

    def submit(self, ticket, image, suite, tell):
        self.jobs[ticket.name], self.submitted = list(self.course), self.submitted + 1
        self.most = max(self.most, sum(left != ["ended"] for left in list(self.jobs.values())))

    def states(self, tickets):
        self.calls += 1
        courses = {ticket.name: self.jobs.get(ticket.name, ["absent"]) for ticket in tickets}
        return {n: State(left.pop(0) if left[1:] else left[0]) for n, left in courses.items()}

    def report(self, ticket):
        facts = {"node": "n1", "image": ticket.config_digest, "end": "", **self.facts}
        facts = {key: value for key, value in facts.items() if value is not None}
        return Report(suite_output(self.record, ticket.token, **self.found), facts)

    def remove(self, ticket):
        self.jobs.pop(ticket.name, None)


def image(number=0):
    return Image(f"sha256:{number:064x}", "linux/amd64", (), {}, {}, (), "", ())


@pytest.fixture
def make_certifier(own_record, monkeypatch):
    scan = captured("torch").scan
    monkeypatch.setattr(certifier, "scan_image", lambda *_: scan)

    def make(backend, reuse=True, **settings):
        engine = Tags()
        engine.aborted = threading.Event()
        engine.abort = engine.aborted.set
        target = targets.Engines.model_construct(kind="engines", **{"poll": 0.01, **settings})
        runner = RemoteRunner("farm", target, backend, engine, Network())
        return Certifier(engine, runner, Options(reuse=reuse))

    return make


def one(fleet):
    return fleet.certify_side_by_side(image(), "app", [90], Progress())[0]


def test_a_pass_and_a_failure_are_judged_as_at_home(make_certifier):
    result = one(fleet := make_certifier(Scheduler()))
    stored = Certificate.model_validate_json(result.certificate.read_text())
    assert (result.verdict, stored.ran_on.node, stored.gpu) == (
        "certified",
        "n1",
        captured("torch").gpu,
    )
    assert sorted(map(repr, stored.checks)) == sorted(map(repr, captured("torch").checks))
    fleet.runner.close()
    assert one(make_certifier(Scheduler(record="crash"))).verdict == "failed"


@pytest.mark.parametrize(
    ("scheduler", "code"),
    [
        (Scheduler(facts={"image": "sha256:" + "ee" * 32}), "wrong-digest"),
        (Scheduler(facts={"image": None}), "wrong-digest"),
        (Scheduler(facts={"converted": "sha256:aa", "source": "elsewhere"}), "wrong-digest"),
        (Scheduler(facts={"gpu": "GPU-another"}), "gpu-not-visible"),
        (Scheduler(gpus=[A100], chosen=None), "gpu-not-visible"),
        (Scheduler(gpus=[A100], chosen=A100), "gpu-not-visible"),
        (Scheduler(chosen=H100), "gpu-not-visible"),
        (Scheduler(driver=None), "gpu-not-visible"),
        (Scheduler(gpus="garbage"), "suite-broke-off"),
        # Its processes were killed as it lost the node, which is no fault of the image.
        (Scheduler(record="crash", facts={"end": None}), "job-lost"),
        (Scheduler(record="crash", facts={"trouble": "The job was told to stop."}), "job-lost"),
        (Scheduler(("running", "lost"), "crash"), "job-lost"),
        (Scheduler(("running", "absent")), "job-lost"),
        (Scheduler(("running", "unknown")), "job-lost"),
        (Scheduler(("pending",)), "deadline"),
        (Scheduler(("running",)), "deadline"),
    ],
)
def test_trouble_on_the_way_is_an_error(make_certifier, scheduler, code):
    limit = 0.1 if code == "deadline" else 60
    result = one(make_certifier(scheduler, deadline=limit, time_limit=limit))
    assert (result.verdict, result.findings[0].code, result.certified_tags) == ("error", code, ())
    assert scheduler.jobs == {}


@pytest.mark.parametrize(("key", "mode"), [("refused_gpus", "gpus"), ("cdi", "cdi")])
def test_a_mode_that_the_node_tried_in_vain_is_recorded(make_certifier, key, mode):
    """The script of release 0.1.0 has the second key."""
    result = one(make_certifier(Scheduler(facts={key: "no such device"})))
    stored = Certificate.model_validate_json(result.certificate.read_text())
    assert (result.verdict, stored.record.refused_access) == ("certified", {mode: "no such device"})
    assert "gpu-access-refused" in [finding.code for finding in result.findings]


def test_a_short_silence_is_borne(make_certifier):
    assert one(make_certifier(Scheduler(("unknown", "unknown", "ended")))).verdict == "certified"


@pytest.mark.parametrize(
    "state", ["PREEMPTED", "NODE_FAIL", "TIMEOUT", "OUT_OF_MEMORY", "SUSPENDED"]
)
def test_slurms_bad_ends(state):
    assert read_state(state, "n1", "None").phase == "lost"


def test_a_pass_on_its_way_does_not_lift_a_withdrawal(make_certifier):
    scheduler = Scheduler()
    submit = scheduler.submit
    scheduler.submit = lambda *given: (submit(*given), store_withdrawal(image().id, 90, "bad"))
    result = one(make_certifier(scheduler))
    assert (result.verdict, result.findings[0].code) == ("error", "superseded")


def test_what_a_killed_command_had_finished_is_not_run_again(make_certifier):
    scheduler = Scheduler()
    first = one(make_certifier(scheduler))
    again = make_certifier(scheduler)
    assert one(again).certificate == first.certificate
    assert scheduler.submitted == 1
    again.runner.close()
    assert one(make_certifier(scheduler)).certificate != first.certificate


def test_force_runs_it_all_the_same(make_certifier):
    scheduler = Scheduler()
    one(make_certifier(scheduler))
    assert one(make_certifier(scheduler, reuse=False)).ran_at is None and scheduler.submitted == 2


def test_a_job_outlives_an_outage_of_its_scheduler(make_certifier, monkeypatch):
    def fail(*_):
        raise OSError("Stale file handle")

    scheduler = Scheduler()
    with monkeypatch.context() as outage:
        outage.setattr(scheduler, "states", fail)
        outage.setattr(scheduler, "remove", fail)
        result = one(make_certifier(scheduler))
        assert (result.verdict, result.findings[0].code) == ("error", "job-lost")
    assert (one(make_certifier(scheduler)).verdict, scheduler.submitted) == ("certified", 1)


@pytest.mark.tools
def test_200_cells(make_certifier):
    scheduler, began = Scheduler(), time.monotonic()
    fleet = make_certifier(scheduler, max_jobs=20, poll=0.2)
    with ThreadPoolExecutor(200) as pool:
        results = list(
            pool.map(
                lambda n: fleet.certify(image(n), f"app{n}", 90, Task(Progress(), "")), range(200)
            )
        )
    assert {result.verdict for result in results} == {"certified"}
    assert (scheduler.submitted, scheduler.jobs) == (200, {}) and 1 < scheduler.most <= 20
    assert scheduler.calls <= (time.monotonic() - began) / 0.2 + 1  # one for each round, not job


def test_two_commands_do_not_share_a_job(make_certifier):
    scheduler = Scheduler(("pending",))
    first = make_certifier(scheduler)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(one, first)
        while not scheduler.jobs:
            time.sleep(0.01)
        with pytest.raises(HostError, match="Another imagesmith"):
            make_certifier(scheduler).certify(image(), "app", 90, Task(Progress(), ""))
        first.engine.abort()
        assert (waiting.result().verdict, scheduler.jobs) == ("error", {})
