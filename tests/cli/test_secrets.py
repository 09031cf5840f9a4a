"""No secret in an address reaches any output, and no stored name gives a CI job a command."""

import pytest

from imagesmith._util.text import printable
from tests.certify.records import store_record
from tests.cli_runner import imagesmith

SECRET = "letmein"


@pytest.mark.tools
@pytest.mark.parametrize(
    "place", [f"{SECRET}/simple", f"t/{SECRET}/simple", f"simple?token={SECRET}"]
)
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_token_in_an_indexs_address(own_record, index, matrix, place, flags):
    host = index.settings()["IMAGESMITH_INDEX_URL"].rpartition("@")[2].partition("/")[0]
    path = matrix("frameworks: {cupy: latest}\nbase: 127.0.0.1:1/mine\npython: 3.12\n")
    env = {"IMAGESMITH_INDEX_URL": f"https://{host}/{place}", "UV_HTTP_RETRIES": "0"}
    ran = imagesmith("lock", "--matrix", path, "--arch", 80, *flags, env=env)
    assert ran.code and SECRET not in ran.out + ran.err


@pytest.mark.parametrize("key", ["pip", "extensions", "base", "arch", "nonsense"])
def test_a_login_that_an_error_quotes(own_record, matrix, key):
    path = matrix(f"frameworks: torch\n{key}: ['git+https://user:{SECRET}@127.0.0.1:1/a b']\n")
    ran = imagesmith("plan", "--matrix", path, "--json")
    assert ran.code and SECRET not in ran.out + ran.err


def test_a_stored_name_stays_on_its_line(own_record):
    store_record(name="app\n::error::boom")
    assert "app?::error::boom" in imagesmith("list").out


def test_no_line_is_a_command_to_a_ci_job():
    text = printable("::error::a\n  ::stop-commands::b\nc ##[error]d\n::std::vector is fine: ns::f")
    assert text.splitlines()[:3] == ["?:error::a", "  ?:stop-commands::b", "c ?#[error]d"]
