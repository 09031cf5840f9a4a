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
