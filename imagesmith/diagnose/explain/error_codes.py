"""The error codes of CUDA and of NVIDIA's libraries, as compat/data/errors.toml lists them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from imagesmith.compat.tables import bundled
from imagesmith.diagnose.explain.matching import Quote, Sightings, sightings_of

_CALL = r"\bcu(?:da|init|ctx|device|launch|link|mem|module)\w*"
_END = r"(?:[^\d.]|\.\s|$)"
_FAILED = r"(?:error|failure|failed|returned)(?: with)?(?: \(?error| status)?(?: code| number)?"
# The ways in which programs print an error's number, by library.
_NUMBERED = {
    "cuda": (
        rf"{_CALL}[():]* (?:runtime |driver )?{_FAILED}[\s:=(#]*(\d{{1,3}}){_END}",
        rf"{_CALL}\(\) ~ \b(?:error|code|status)[\s:=(]+(\d{{2,3}}){_END}",
        rf"\bfail\w* ~ {_CALL}\([^()]*\): (\d{{2,3}}){_END}",
        rf"\bcu(?:da)? ?result[\s:=(]+(\d{{2,3}}){_END}",
        r"cudasuccess \((\d{1,3}) vs\. 0\)",
        r"\bcode=(\d{2,3})\(cuda",
        rf"\bcuda (?:\w+\s){{1,2}}(?:failed with )?error(?: code)?[\s:=(#]*(\d{{2,3}}){_END}",
        rf"cuda initialization failure with error:? (\d{{1,3}}){_END}",
    ),
    "cudnn": (rf"\bcudnn\w* {_FAILED}[\s:=(#]*(\d{{4}}){_END}",),
    "curand": (rf"\bcurand\w* {_FAILED}[\s:=(#]*(\d{{3}}){_END}",),
}
_NUMBERED |= {
    library: (rf"\b{library}\w* (?:api )?{_FAILED}[\s:=(#]*(\d{{1,2}}){_END}",)
    for library in ("cublas", "cufft", "cusolver", "cusparse")
}
# The operating system has texts such as "invalid argument" too.
_WORD_OF_CUDA = (
    r"(?:cuda\w*\W* (?:runtime |driver |api |call |kernel )*(?:error|fail|exception|assert)"
    r"|gpu (?:assert|error)|\.cuh?[:(\s]|cuda[/\\]\w+\.(?:cpp|cc|h)\b|cudasuccess"
    r"|\bcu(?:da|init|ctx|mem|module|launch|stream|event)\w*(?:\(|\W+ (?:failed|returned)))"
)


@dataclass(frozen=True)
class ErrorCode:
    """One error of a library."""

    library: str
    names: tuple[str, ...]  # as the headers spell them
    number: int | None
    old_number: int | None  # before CUDA 10.1
    points_to: str  # image, host or program
    symptom: str  # the name of its row among the symptoms
    patterns: tuple[str, ...]


@dataclass(frozen=True)
class ReportedError:
    """One place where a log reports an error code."""

    code: ErrorCode
    quote: Quote
    by_number: bool  # the log has only the number, which may be another library's


@cache
def error_codes() -> tuple[ErrorCode, ...]:
    """Returns every listed error."""
    codes = []
    for library, sides in bundled("errors").items():
        for side, rows in sides.items():
            codes += [_code_of(library, side, name, row) for name, row in rows.items()]
    return tuple(codes)


def _code_of(library: str, side: str, name: str, row: Mapping[str, Any]) -> ErrorCode:
    """Converts one row of errors.toml to an ErrorCode."""
    names = (name, row["also"]) if "also" in row else (name,)
    patterns = [rf"{name.lower()}\b" for name in names]
    if "words" in row:
        patterns.append(row["words"])
    if "common_words" in row:
        patterns.append(f"{_WORD_OF_CUDA} ~ {row['common_words']}")
    if "also" in row:  # some programs spell the driver's name as words, before the call
        words = row["also"].removeprefix("CUDA_ERROR_").lower().replace("_", " ")
        patterns.append(rf"\b{words}\sin\scu[a-z]")
    number, old_number = row.get("number"), row.get("old_number")
    return ErrorCode(library, names, number, old_number, side, row["symptom"], tuple(patterns))


def error_patterns() -> list[str]:
    """Returns every pattern that must be searched for to find the error codes in a log."""
    patterns: list[str] = []
    for number_patterns in _NUMBERED.values():
        patterns += number_patterns
    for code in error_codes():
        patterns += code.patterns
    return patterns


def reported_errors(sightings: Sightings) -> Iterator[ReportedError]:
    """Yields each error code that a log has by its name or its text, and then those by number."""
    named = set()
    for code in error_codes():
        for sighting in sightings_of(code.patterns, sightings):
            if code not in named and not _is_only_compared(code, sighting.quote):
                named.add(code)
                yield ReportedError(code, sighting.quote, by_number=False)
    for library, patterns in _NUMBERED.items():
        for sighting in sightings_of(patterns, sightings):
            numbered = _codes_by_number().get((library, int(sighting.values[0])))
            if numbered and numbered not in named:
                yield ReportedError(numbered, sighting.quote, by_number=True)


def _is_only_compared(code: ErrorCode, quote: Quote) -> bool:
    """Returns True if a line has the error only as source code does, as in `e == cudaErrorX`."""
    names = "|".join(code.names)
    compared = re.findall(rf"(?:[=!]=|\bcase) *(?:{names})\b", quote.text)
    return bool(compared) and len(compared) == len(re.findall(names, quote.text))


@cache
def _codes_by_number() -> dict[tuple[str, int], ErrorCode]:
    """Returns the errors by library and number. An old number wins over the same new number."""
    by_number = {(code.library, code.number): code for code in error_codes() if code.number}
    for code in error_codes():
        if code.old_number:
            by_number[code.library, code.old_number] = code
    return by_number
