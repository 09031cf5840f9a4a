"""`scan` blames a target's code only if it has read that code."""

from tests.cli_runner import imagesmith
from tests.scan.made import library


def test_an_old_driver_is_not_the_fault_of_the_code(tmp_path):
    (tmp_path / "a.so").write_bytes(library("100"))
    ran = imagesmith("scan", tmp_path / "a.so", "--arch", "B200@535,A100@535")
    for_a100, for_b200 = sorted(ran.out.splitlines()[:2], reverse=True)
    assert "unsupported. Some of its code" in for_a100
    assert "unsupported" in for_b200 and "code" not in for_b200


def test_a_package_that_cannot_be_planned_for_a_jetson_is_unknown(index):
    ran = imagesmith("scan", "--package", "numpy==2.0", "--arch", "Thor", "--json")
    assert (ran.code, ran.json["verdict"]) == (3, "unknown")
