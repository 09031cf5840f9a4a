"""One image for several GPUs is printed once."""

from dataclasses import replace
from pathlib import Path

from imagesmith import api
from imagesmith.cli.image_results import show_results

SHARED = api.Finding("old-cudnn", "Its cuDNN is old.", "Upgrade it.")


def result_on(arch, verdict="inspected", *findings):
    no_gpu = api.Finding("no-gpu", f"This host has no sm_{arch} GPU.", "Certify it on one.")
    return api.Result(
        cell=f"py3.12-sm{arch}",
        image="imagesmith:app",
        image_id="sha256:1",
        arch=str(arch),
        verdict=verdict,
        findings=(SHARED, *(findings or [no_gpu])),
        checks=(),
        certified_tags=(),
        driver_floor="570.26" if arch == 100 else "525.60.13",
        gpu=None,
        certificate=Path(f"/records/1/sm{arch}-now.json"),
        log=Path(f"/logs/app-sm{arch}.log"),
        tags=("app:1.0",),
    )


def printed(capsys, *results):
    show_results(api.Outcome(results=results))
    return capsys.readouterr().out


def test_each_gpu_has_a_row_and_nothing_is_said_twice(capsys):
    too_old = api.Finding("driver-too-old", "It needs driver 570.", "Upgrade it.")
    results = [result_on(75, "failed", too_old), result_on(80), result_on(100)]
    assert printed(capsys, *results).splitlines() == [
        "py3.12: failed, inspected",
        "  It does not work correctly on sm_75.",
        "  Nothing wrong was found for sm_80, sm_100, but no GPU code was run, "
        "so it is not certified.",
        "  GPU     VERDICT    OLDEST DRIVER  CHECKS    TESTED ON",
        "  sm_75   failed     525.60.13      none run",
        "  sm_80   inspected  525.60.13      none run",
        "  sm_100  inspected  570.26         none run",
        "  on sm_75, driver-too-old: It needs driver 570.",
        "    Upgrade it.",
        "  old-cudnn: Its cuDNN is old.",
        "    Upgrade it.",
        "  no-gpu: This host has no sm_80/sm_100 GPU.",
        "    Certify it on one.",
        "  image: imagesmith:app",
        "  tags: app:1.0",
        "  records: /records/1/sm*",
        "  logs: /logs/app-sm*",
    ]


def test_lines_that_differ_only_in_their_seconds_are_one(capsys):
    results = [
        result_on(arch, "failed", api.Finding("cannot-start", f"It ended after {time} s.", "Fix."))
        for arch, time in ((75, "9.5"), (80, "10.1"), (90, "9.5"))
    ]
    assert "\n  cannot-start: It ended after 9.5 to 10.1 s.\n" in printed(capsys, *results)


def test_a_build_that_failed_is_explained_once(capsys):
    unbuilt = [result_on(arch, "error", SHARED) for arch in (80, 90)]
    text = printed(capsys, *(replace(result, image=None, image_id=None) for result in unbuilt))
    assert text.count("It could not be built.") == text.count(SHARED.message) == 1


def test_a_failed_push_is_not_a_failed_build(capsys):
    refusal = api.Finding("push-failed", "The registry is down.", "Try again.")
    assert "It was built, but could not be pushed" in printed(
        capsys, result_on(80, "error", refusal)
    )


def test_the_warning_about_an_old_driver_is_only_for_its_gpu():
    plan = api.plan(framework="torch==2.11.0", arch="T4@535,H100@580,B200", combine="arch")
    warned = {cell.arch for cell in plan.cells if cell.warnings}
    assert warned == {"75"}
