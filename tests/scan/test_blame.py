"""Whom an audit blames for a fault, and how it shows a fault that is waived."""

import pytest

from tests.cli_runner import imagesmith
from tests.scan.made import library, write

SITE = "lib/python3.12/site-packages"


@pytest.fixture
def audit(own_record, tmp_path):
    write(tmp_path, {f"new/{SITE}/new_ops/_C.so": library("80 100")})
    write(tmp_path, {f"old/{SITE}/old_ops/_C.so": library("80")})

    def run(*flags):
        return imagesmith("scan", "./new", "./old", *flags, cwd=tmp_path)

    return run


def test_a_driver_older_than_its_gpu_is_the_cause(audit, tmp_path):
    ran = audit("--arch", "B200@550")
    rows = [line.split(maxsplit=1)[1].strip() for line in ran.out.splitlines()[1:3]]
    assert (ran.code, rows) == (1, ["unsupported: driver", "unsupported: driver, old-ops"])
    assert "Driver 550 predates sm_100" in ran.out
    alone = imagesmith("scan", "./new", "--arch", "B200@550", "--json", cwd=tmp_path).json
    (finding,) = alone["findings"]
    assert (alone["verdict"], finding["code"], finding["package"]) == (
        "unsupported",
        "driver-too-old",
        "",
    )
    assert audit("--arch", "B200@580", "--json").json["targets"][0]["verdict"] == "native"


def test_a_waiver_is_marked_only_where_it_hides_a_fault(audit):
    flags = ("--arch", "A100,B200", "--waive", "package:old-ops")
    new, old = (target["cells"] for target in audit(*flags, "--json").json["targets"])
    assert [new["80"]["waived"], new["100"]["waived"], old["80"]["waived"]] == [[], [], []]
    assert old["100"]["waived"] == ["old-ops"]
    assert [finding["code"] for finding in old["100"]["waived_findings"]] == ["arch-not-built"]
    assert "(waived: old-ops)" in audit(*flags).out
