"""The judgement of the image's own command, where tiny images cannot show it."""

import pytest

from imagesmith.certify.judge import judge
from imagesmith.certify.judge_start import how_far, judge_start, judge_start_waiver
from imagesmith.model.record import Record
from imagesmith.model.start import Raised, Start
from imagesmith.model.verdict import Policy
from tests.certify.records import captured

ABSENT = Raised(type="ModuleNotFoundError", message="No module named 'x'", kind="module")
REFUSAL = Raised(type="ImportError", message="x is not supported here", kind="refusal")
NO_DRIVER = Raised(type="ImportError", message="libcuda.so.1: cannot open", is_cause=False)
NO_SCRIPT = Raised(type="FileNotFoundError", message="/app/fetched.py", kind="script")
NO_LIBRARY = Raised(type="ImportError", message="libGL.so.1: cannot open", kind="import")
NO_VIDEO = Raised(type="ImportError", message="libnvcuvid.so.1: cannot open", kind="import")
IN_IMPORT = Raised(type="RuntimeError", message="no backend", in_package_import=True)
GLIBC = "app: /lib/libc.so.6: version `GLIBC_2.38' not found (required by app)\n"
UNPROVEN = [(None, "start-unproven")]


def record_of(**fields):
    return Record(suite="", gpu_access="none", start=Start(command=["app"], **fields))


def outcomes(violations):
    return [(violation.verdict, violation.finding.code) for violation in violations]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"raised": [[ABSENT]], "exit_code": 0}, UNPROVEN),
        (
            {"raised": [[ABSENT]], "exit_code": 0, "hides_failure": True},
            [("failed", "import-failed")],
        ),
        ({"raised": [[ABSENT, NO_DRIVER]], "exit_code": None, "hides_failure": True}, []),
        ({"raised": [[ABSENT, NO_DRIVER]]}, []),
        ({"raised": [[ABSENT]], "tried_network": True}, UNPROVEN),
        ({"raised": [[NO_SCRIPT]], "tried_network": True}, UNPROVEN),
        ({"raised": [[NO_LIBRARY]], "tried_network": True}, UNPROVEN),
        ({"raised": [[NO_VIDEO]]}, []),
        ({"raised": [[NO_VIDEO]], "on_gpu": True}, UNPROVEN),
        ({"exit_code": 127, "output": "app: loading: libnvcuvid.so.1", "on_gpu": True}, UNPROVEN),
        ({"raised": [[ABSENT]], "mounted_modules": True}, UNPROVEN),
        ({"raised": [[ABSENT]], "mount_places": ["/data"]}, [("failed", "import-failed")]),
        ({"raised": [[REFUSAL]]}, UNPROVEN),
        ({"raised": [[REFUSAL]], "on_gpu": True}, [("failed", "import-failed")]),
        ({"raised": [[IN_IMPORT]]}, UNPROVEN),
        ({"output": "ModuleNotFoundError: No module named 'x'\nerror: no model\n"}, []),
        ({"output": GLIBC}, [("failed", "cannot-start")]),
        ({"exit_code": 127, "output": "app: symbol lookup error: undefined symbol: cuInit"}, []),
        ({"exit_code": 139}, UNPROVEN),
        ({"exit_code": None, "refusal": "no space left"}, [("error", "engine-error")]),
        ({"exit_code": None, "refusal": 'exec: "app": denied'}, [("failed", "cannot-start")]),
    ],
)
def test_who_is_at_fault(fields, expected):
    assert outcomes(judge_start(record_of(**{"exit_code": 1} | fields))) == expected


def test_a_waived_start_is_named_and_strict_refuses_it():
    record = record_of(not_tried="it is waived")
    assert how_far(record, Policy()) == "not started, as it is waived"
    assert outcomes(judge_start_waiver(record, Policy(waive=("start",)))) == UNPROVEN
    strict = Policy(strict=True, waive=("start",))
    assert outcomes(judge_start_waiver(record, strict)) == [("failed", "waiver-refused")]


@pytest.mark.parametrize(
    ("name", "verdict", "code"),
    [
        ("deployed-import-after-gpu-work", "failed", "import-failed"),
        ("deployed-extension", "failed", "abi-mismatch"),
        ("deployed-server", "certified", "runtime-ptx"),
    ],
)
def test_runs_on_a_gpu(name, verdict, code):
    certificate = captured(name)
    judgement = judge(certificate.record, certificate.scan, certificate.question())
    assert (judgement.verdict, judgement.findings[0].code) == (verdict, code)


def test_a_failed_start_outranks_a_suite_that_broke_off():
    certificate = captured("deployed-import-after-gpu-work")
    certificate.record.complete = False
    assert judge(certificate.record, certificate.scan, certificate.question()).verdict == "failed"
