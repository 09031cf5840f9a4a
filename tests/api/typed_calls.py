"""Calls that mypy checks, and that never run.

Strict mypy reports an `ignore` that hides no error. So each one here proves that a type checker
catches that mistake, although the keyword comes from a group of options.
"""

from pathlib import Path
from typing import assert_type

from imagesmith import api


def right_calls() -> None:
    assert_type(api.plan("default", arch=[80, "H100"], python="3.12", from_source=True), api.Plan)
    assert_type(api.build(fleet=Path("gpus.csv"), jobs=4, timeout=60, locked=True), api.Outcome)
    assert_type(api.certify("app:1", workload=["python", "x.py"], on="cluster"), api.Outcome)
    assert_type(api.pick(gpu="A100", driver=535, sources=["registry/repo"]), api.Pick)


def wrong_keywords() -> None:
    api.plan(arhc=80)  # type: ignore[call-arg]
    api.plan(upgrade=True)  # type: ignore[call-arg]
    api.wheelhouse(out="wheels", wheelhouse="other")  # type: ignore[call-arg]
    api.recertify(strict=True)  # type: ignore[call-arg]
    api.run(gpu="A100")  # type: ignore[call-arg]


def wrong_types() -> None:
    api.plan(python=3.10)  # type: ignore[arg-type]
    api.build(timeout="60")  # type: ignore[arg-type]
    api.certify("app:1", strict="yes")  # type: ignore[arg-type]
    api.pick(driver=["535", "580"])  # type: ignore[arg-type]
