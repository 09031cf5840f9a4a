"""The forms of `healthcheck`, and which workloads it exercises."""

import pytest

from imagesmith.config.matrix_file import MatrixFile
from imagesmith.model.errors import InputError
from imagesmith.model.healthcheck import Healthcheck
from imagesmith.model.workload import Workload
from imagesmith.oci.image import Image
from imagesmith.runners.servers import health_check_for
from tests.cli_runner import imagesmith

SECOND = 10**9


def read(matrix, value):
    return MatrixFile(matrix(f"pip: six\nhealthcheck: {value}")).load().healthcheck


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('[curl, -f, "localhost:8000"]', Healthcheck(("CMD", "curl", "-f", "localhost:8000"))),
        ("[CMD, sleep, 1]", Healthcheck(("CMD", "sleep", "1"))),
        ("ask || exit 1", Healthcheck(("CMD-SHELL", "ask || exit 1"))),
        ("[CMD-SHELL, ask twice]", Healthcheck(("CMD-SHELL", "ask twice"))),
        ("NONE", Healthcheck(("NONE",))),
        (
            "{test: [ask], interval: 5, timeout: 1.5s, start_period: 1m30s, retries: 2}",
            Healthcheck(("CMD", "ask"), 5 * SECOND, 3 * SECOND // 2, 90 * SECOND, 2),
        ),
    ],
)
def test_forms(matrix, value, expected):
    assert read(matrix, value).for_image() == expected
    assert Healthcheck.from_config(expected.as_config()) == expected


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("[]", "expected a command"),
        ("[CMD]", "needs a command"),
        ("[NONE, ask]", "takes no command"),
        ("{interval: 5s}", "'healthcheck.test' is missing"),
        ("{test: ask, interval: soon}", "not a time"),
        ("{test: ask, timeout: 99h}", "at most 24h"),
        ("{test: ask, start-period: 5s}", "start_period"),
    ],
)
def test_bad_values(matrix, value, problem):
    with pytest.raises(InputError, match=problem):
        read(matrix, value)


def test_a_token_is_refused(matrix):
    path = matrix("pip: six\nhealthcheck: ask --token hf_aBcDeFgHiJkLmNoPqRsTuVwXyZ")
    ran = imagesmith("plan", "--matrix", path, "--arch", 80)
    assert ran.code == 2 and "`healthcheck` has a token" in ran.err and "aBcD" not in ran.err


@pytest.mark.parametrize(
    ("entrypoint", "cmd", "workload", "is_server"),
    [
        ("similar", "", "similar", True),
        ("similar", "", "python -m similar.ask", False),
        ("", "python -m serve", "python3 -m serve --model /tiny", True),
        ("", "python /app/server.py", "python server.py", True),
        ("", "python /app/server.py", "python /app/smoke.py", False),
        ("", "python server.py", "pytest server.py", False),
        ("/start.sh", "uvicorn app:app --port 80", "uvicorn app:app", True),
        ("llama-server", "", "-m /tiny.gguf", True),
        ("", "python", "python server.py", True),
    ],
)
def test_only_the_images_own_program_is_a_server(entrypoint, cmd, workload, is_server):
    settings = {"entrypoint": tuple(entrypoint.split()), "cmd": tuple(cmd.split())}
    check = Healthcheck(("CMD-SHELL", "ask"))
    image = Image("", "", healthcheck=check, shell=("bash", "-c"), **settings)
    words = tuple(workload.split())
    expected = ("bash", "-c", "ask") if is_server else ()
    assert health_check_for(Workload("w", words), image) == expected
    assert health_check_for(Workload("w", words, exercise=("own",)), image) == ()
