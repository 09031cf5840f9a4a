"""Prints the results of building and testing: each image once, with a row for each of its GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith import api
from imagesmith.cli.details import (
    checks_summary,
    covers_lines,
    finding_lines,
    show_excluded,
    workload_lines,
)
from imagesmith.cli.output import VERDICT_STYLES, say, say_lines, show_table

_MEANINGS = {
    "certified": "It works on {}: all that was tested ran on the GPU, and passed.",
    "inspected": "Nothing wrong was found for {}, but no GPU code was run, so it is not certified.",
    "built": "It was built for {}, and not tested.",
    "jit-only": "It is not ready for {}: the driver has to compile some of its code at each start.",
    "failed": "It does not work correctly on {}.",
    "error": "It could not be tested, so whether it works on {} is not known.",
}
_OWN_ARCH = "\0"  # stands for the arch in a text that several archs share
_SECONDS = re.compile(r"\d+\.\d(?= s\b)")
_WORST_FIRST = ("failed", "jit-only", "error", "built", "inspected", "certified")
_AFTER_THE_TESTS = ("push-failed", "tag-failed", "tag-taken")  # the codes of such errors


def show_results(outcome: api.Outcome) -> None:
    """Prints each image, the excluded cells, and a summary if there are several images."""
    images = _group_by_image(outcome.results)
    for index, results in enumerate(images):
        if index:
            say()
        if len(results) == 1:
            _show_result(results[0])
        else:
            _show_shared_image(results)
    show_excluded(outcome.excluded)
    if len(images) > 1:
        say()
        rows = [_summary_row(result) for result in outcome.results]
        show_table(("IMAGE", "ARCH", "VERDICT", "OLDEST DRIVER", "CHECKS"), rows)
    if not outcome.results:
        say("\nNothing to build.")


def _group_by_image(results: Sequence[api.Result]) -> list[list[api.Result]]:
    """Groups the results by image. Cells whose build failed in the same way are a group too."""
    groups: dict[object, list[api.Result]] = {}
    for result in results:
        key = result.image_id or result.image or (_name_without_arch(result), result.findings)
        groups.setdefault(key, []).append(result)
    return list(groups.values())


def _name_without_arch(result: api.Result) -> str:
    """Returns the name of the result's cell without its arch, or else the name of its image."""
    stack = (result.cell or "").removesuffix(f"sm{result.arch}").rstrip("-")
    return stack or result.image or "image"


def _show_result(result: api.Result) -> None:
    """Prints the result of an image on its one arch."""
    say(f"{result.cell or result.image}: {result.verdict}", VERDICT_STYLES[result.verdict])
    lines = ["  " + _meaning_of(result).format(f"sm_{result.arch}")]
    lines += _next_steps(result)
    lines += _image_lines(result)
    lines += _run_lines(result)
    lines += _tested_lines(result)
    lines += finding_lines(_notes_of(result))
    say_lines(lines)


def _show_shared_image(results: Sequence[api.Result]) -> None:
    """Prints an image that has results on several archs. Nothing is said twice."""
    verdicts = sorted({result.verdict for result in results}, key=_WORST_FIRST.index)
    say(f"{_name_without_arch(results[0])}: {', '.join(verdicts)}", VERDICT_STYLES[verdicts[0]])
    for meaning, archs in _archs_by_text(results, lambda result: [_meaning_of(result)]).items():
        say("  " + meaning.format(", ".join(archs)))
    header = ("  GPU", "VERDICT", "OLDEST DRIVER", "CHECKS", "TESTED ON")
    show_table(header, [_gpu_row(result) for result in results])

    lines = _merged_lines(results, _next_step_texts)
    lines += _merged_lines(results, lambda result: _image_lines(replace(result, certified_tags=())))
    for result in results:
        if result.certified_tags:
            lines.append(f"  certified as: {' '.join(result.certified_tags)}")
    lines += _file_lines("records", [result.certificate for result in results])
    lines += _file_lines("logs", [result.log for result in results])
    lines += _merged_lines(results, lambda result: _blocks(_tested_lines(result)))
    lines += _merged_lines(results, lambda result: finding_lines(_notes_of(result)))
    say_lines(lines)


def _gpu_row(result: api.Result) -> tuple[str, ...]:
    """Returns the result's arch, verdict, oldest driver, count of checks, and where they ran."""
    _name, arch, *columns = _summary_row(result)
    place = _tested_on(result)
    if result.ran_on:
        place += f", on {result.ran_on.node}"
    if result.ran_at:
        place += f" (reused from {result.ran_at:%Y-%m-%d})"
    return f"  {arch}", *columns, place.removeprefix(", ").strip()


def _archs_by_text(
    results: Sequence[api.Result], texts_of: Callable[[api.Result], Iterable[str]]
) -> dict[str, list[str]]:
    """Returns each distinct text that the results give, with the archs that give it."""
    archs_by_text: dict[str, list[str]] = {}
    for result in results:
        for text in dict.fromkeys(texts_of(result)):
            archs_by_text.setdefault(text, []).append(f"sm_{result.arch}")
    return archs_by_text


def _merged_lines(
    results: Sequence[api.Result], texts_of: Callable[[api.Result], Iterable[str]]
) -> list[str]:
    """Returns each text of the results once. One that holds for only some archs names them.

    Texts that differ only in naming their own arch, or in their seconds, become one text.
    """
    archs_by_exact_text = _archs_by_text(results, texts_of)
    groups: dict[str, dict[str, str]] = {}  # each arch's text, by what those texts have in common
    for result in results:
        arch = f"sm_{result.arch}"
        for text in texts_of(result):
            general_text = text
            if len(archs_by_exact_text[text]) == 1:
                general_text = re.sub(rf"\b{arch}\b", _OWN_ARCH, text)
            groups.setdefault(_SECONDS.sub("", general_text), {})[arch] = general_text

    lines = []
    for texts_by_arch in groups.values():
        text = _with_ranges_of_seconds(list(texts_by_arch.values()))
        if _OWN_ARCH in text:
            lines.append(text.replace(_OWN_ARCH, "/".join(texts_by_arch)))
        elif len(texts_by_arch) < len(results):
            lines.append(f"  on {', '.join(texts_by_arch)}, {text.lstrip()}")
        else:
            lines.append(text)
    return lines


def _with_ranges_of_seconds(texts: Sequence[str]) -> str:
    """Joins texts that differ only in their seconds: "1.0 s" and "2.5 s" give "1.0 to 2.5 s"."""
    ranges = []
    for times in zip(*map(_SECONDS.findall, texts), strict=False):
        shortest_and_longest = dict.fromkeys([min(times, key=float), max(times, key=float)])
        ranges.append(" to ".join(shortest_and_longest))
    remaining_ranges = iter(ranges)
    return _SECONDS.sub(lambda time: next(remaining_ranges, time[0]), texts[0])


def _blocks(lines: Iterable[str]) -> list[str]:
    """Joins each line with the lines below it that are indented further."""
    blocks: list[str] = []
    for line in lines:
        if line.startswith("    ") and blocks:
            blocks[-1] += f"\n{line}"
        else:
            blocks.append(line)
    return blocks


def _next_step_texts(result: api.Result) -> list[str]:
    """Returns each problem of the result together with its remedy."""
    return _blocks(_next_steps(result))


def _file_lines(title: str, files: Sequence[Path | None]) -> list[str]:
    """Returns a line with a glob for the files of all archs, or no line if there are no files."""
    names = sorted({str(file) for file in files if file})
    if len(names) > 1:
        names = [os.path.commonprefix(names) + "*"]  # noqa: RUF071
    return [f"  {title}: {name}" for name in names]


def _summary_row(result: api.Result) -> tuple[str, ...]:
    """Returns the result's image, arch, verdict, oldest driver and count of checks."""
    name = result.cell or result.image or ""
    oldest_driver = result.driver_floor or "unknown"
    checks = checks_summary(result.checks) or "none run"
    return name, f"sm_{result.arch}", result.verdict, oldest_driver, checks


def _meaning_of(result: api.Result) -> str:
    """Returns one sentence that says what the result's verdict means, with {} for its archs."""
    if result.verdict != "error":
        return _MEANINGS[result.verdict]
    if any(finding.code in _AFTER_THE_TESTS for finding in result.findings):
        return "It was built, but could not be pushed or tagged."
    if not result.image:
        return "It could not be built."
    return _MEANINGS["error"]


def _next_steps(result: api.Result) -> list[str]:
    """Returns lines with the findings that need action, and any command for a better image."""
    problems = [finding for finding in result.findings if finding.needs_action]
    if result.verdict == "failed":  # a build for another CUDA often fixes the rest too
        problems.sort(key=lambda finding: finding.code != "driver-too-old")
    lines = finding_lines(problems)
    if result.build:
        lines.append(f"  To build an image that works: {result.build}")
    return lines


def _notes_of(result: api.Result) -> list[api.Finding]:
    """Returns the result's findings that need no action."""
    return [finding for finding in result.findings if not finding.needs_action]


def _tested_lines(result: api.Result) -> Iterator[str]:
    """Yields the lines that say what was tested, and what was skipped."""
    yield from covers_lines(result.covers)
    yield from _library_lines(result)
    if result.environment:
        yield from _loaded_library_lines(result.cuda_libraries)
    yield from workload_lines(result.workloads)
    for check in result.checks:
        if check.name.endswith(".operators"):
            yield f"  {check.name}: {check.detail}"
    for check in result.checks:
        if check.status == "not-applicable":
            yield f"  skipped: {check.name}, as {check.detail}"


def _image_lines(result: api.Result) -> Iterator[str]:
    """Yields lines with the image's name, where it was pushed, and its tags."""
    if result.image:
        kind = "environment" if result.environment else "image"
        yield f"  {kind}: {result.image}"
    if result.pushed:
        yield f"  pushed: {result.pushed}"
    if result.tags:
        yield f"  tags: {' '.join(result.tags)}"
    if result.certified_tags:
        yield f"  certified as: {' '.join(result.certified_tags)}"


def _tested_on(result: api.Result) -> str:
    """Returns the GPU, its driver and the time that the checks took, or '' if no GPU ran them."""
    if not result.gpu:
        return ""
    driver = result.gpu.driver
    if result.own_driver:
        driver += f" with the image's libcuda {result.own_driver}"
    return f"{result.gpu.name}, driver {driver}, in {result.seconds:.1f} s"


def _run_lines(result: api.Result) -> Iterator[str]:
    """Yields lines that say where and when the checks ran, and where their records are."""
    if result.gpu:
        yield f"  tested on: {_tested_on(result)}"
    if result.checks:
        yield f"  checks: {checks_summary(result.checks)}"
    if result.driver_floor:
        yield f"  needs: driver {result.driver_floor} or later"
    if result.ran_on:
        yield f"  node: {result.ran_on.node} ({result.ran_on.kind})"
    if result.ran_at:
        yield f"  reused: the run of {result.ran_at:%Y-%m-%d %H:%M} UTC; --force runs it again"
    if result.certificate:
        kind = "certificate" if result.verdict == "certified" else "record"
        yield f"  {kind}: {result.certificate}"
    if result.log:
        yield f"  log: {result.log}"


def _library_lines(result: api.Result) -> Iterator[str]:
    """Yields a line for each library that has checks, with their outcome and total time."""
    for name, version in result.libraries.items():
        checks = [check for check in result.checks if check.name.startswith(f"{name}.")]
        if checks:
            release = f"{name} {version}".strip()
            seconds = sum(check.seconds for check in checks)
            yield f"  {release}: {checks_summary(checks)}, in {seconds:.1f} s"


def _loaded_library_lines(library_paths: Sequence[str]) -> Iterator[str]:
    """Yields a line for each folder from which CUDA libraries were loaded, with their names."""
    names_by_folder: dict[Path, list[str]] = {}
    for path in map(Path, library_paths):
        names_by_folder.setdefault(path.parent, []).append(path.name)
    for folder, names in names_by_folder.items():
        yield f"  loaded from {folder}: {', '.join(names)}"
