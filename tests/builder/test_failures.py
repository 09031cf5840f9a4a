"""The remedy for a failed build depends on its cause, and on whose Dockerfile it is."""

import pytest

from imagesmith.builder.failures import explain_failure
from tests.diagnose.explain.test_failures import AXES


@pytest.mark.parametrize(
    ("line", "is_user_dockerfile", "asks_for_mount"),
    [
        ("SSL: certificate verify failed", True, True),
        ("SSL: certificate verify failed", False, False),
        ("403 Forbidden", True, False),
    ],
)
def test_only_a_users_dockerfile_must_mount_the_ca(
    tmp_path, line, is_user_dockerfile, asks_for_mount
):
    finding = explain_failure(line, tmp_path / "log", AXES, is_user_dockerfile)
    assert finding.code == "index-unreachable"
    assert ("--mount=type=secret,id=ca" in finding.remedy) == asks_for_mount


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("#5 0.6 no such flavour\n{quote}ERROR: failed to solve: process x", "no such flavour"),
        (
            '{quote}ERROR: failed to solve: "/a": not found',
            'ERROR: failed to solve: "/a": not found',
        ),
    ],
)
def test_the_cause_is_shown_and_not_the_dockerfile(tmp_path, output, shown):
    quote = "Dockerfile:2\n--------\n   1 |     FROM a\n   2 | >>> RUN b\n   3 |     \n--------\n"
    (tmp_path / "log").touch()
    finding = explain_failure(output.format(quote=quote), tmp_path / "log", AXES)
    assert finding.message == f"The build failed:\n{shown}"
