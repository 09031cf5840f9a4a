"""An image's health check as the second command of its server, on a driver that is a stand-in."""

import pytest

from tests.engines import PODMAN_IS_SLOW, PYTHON_BASE
from tests.watcher.test_images import certify, codes  # noqa: F401

pytestmark = [pytest.mark.engine, PODMAN_IS_SLOW]

READY = "test -e /tmp/ready"
SERVE = """
case $1 in
    healthy) touch /tmp/ready; sleep 1; exec /tools/program add hang;;
    never-ready) exec /tools/program add hang;;
    idle) touch /tmp/ready; exec /tools/program hang;;
    stuck) touch /tmp/ready; exec /tools/program stuck;;
    job) touch /tmp/ready; for n in 1 2 3; do sleep 1; /tools/program add; done; exit $2;;
esac
"""


@pytest.fixture
def run(certify, derive, stand_ins):  # noqa: F811
    def run(command, check=READY, timeout=5):
        lines = ["COPY serve.sh /", f"HEALTHCHECK CMD {check}", 'CMD ["sh", "/serve.sh"]']
        image = derive(PYTHON_BASE, *lines, files={"serve.sh": SERVE})
        return certify(image, command, mount=f"{stand_ins}:/tools", timeout=timeout)

    return run


def test_a_server_is_exercised_by_the_health_check(run):
    check = f"{READY} # --token hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ"
    result = run("sh /serve.sh healthy", check)
    assert result.verdict == "certified", result.findings
    assert result.workloads[0].exercise == ("/bin/sh", "-c", "****")
    assert "aBcDeF" not in result.certificate.read_text()


def test_a_server_whose_health_check_never_passes(run):
    result = run("sh /serve.sh never-ready", timeout=2)
    assert (result.verdict, codes(result)[0]) == ("failed", "workload-failed")
    assert "its health check never passed" in result.findings[0].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "check", "verdict", "code"),
    [
        ("sh /serve.sh idle", READY, "error", "not-run"),
        ("sh /serve.sh stuck", READY, "failed", "hang"),
        ("sh /serve.sh job 0", READY, "certified", "not-checked"),
        ("sh /serve.sh job 3", READY, "failed", "workload-failed"),
        ("sh /serve.sh healthy", "true", "failed", "hang"),
        (["sh", "-c", "touch /tmp/ready; /tools/program add hang"], READY, "failed", "hang"),
    ],
)
def test_a_passing_health_check_hides_no_fault(run, command, check, verdict, code):
    result = run(command, check)
    assert (result.verdict, codes(result)[0]) == (verdict, code), result.findings
