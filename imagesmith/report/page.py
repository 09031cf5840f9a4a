"""The report as HTML. A small report is a single page that needs no other file."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from imagesmith import __version__
from imagesmith._util.text import printable
from imagesmith.compat.tables import table
from imagesmith.report.model import Report, with_evidence

FIRST_PAGE = "index.html"
MORE_PAGES = "pages"  # the folder of all other pages
_HERE = Path(__file__).parent
_EVIDENCE_A_PAGE = 80  # cells; each takes up to 20 kB
_CELLS_A_PAGE = 2000  # of the grid

Key = tuple[str, int]  # a cell's image name and arch


def pages(report: Report) -> Iterator[tuple[str, str]]:
    """Yields the path and the HTML of each page of the report.

    A large report is split into pages, and only one certificate is in memory at a time.
    """
    keys = sorted(report.squares)
    if len(keys) <= _EVIDENCE_A_PAGE:
        cells = list(with_evidence(report, keys))
        yield FIRST_PAGE, _render(report, names=report.names, squares=cells)
        return
    evidence_pages: dict[Key, str] = {}
    for number, part in enumerate(_in_parts(keys, _EVIDENCE_A_PAGE), 1):
        path = f"{MORE_PAGES}/evidence-{number}.html"
        evidence_pages |= dict.fromkeys(part, path)
        yield path, _render(report, squares=with_evidence(report, part), top="../", is_brief=True)
    yield from _grid_pages(report, evidence_pages)


def is_our_page(html: str) -> bool:
    """Returns True if `html` has the footer of the pages that imagesmith writes."""
    return '<footer class="quiet">Made by imagesmith ' in html


def _grid_pages(report: Report, evidence_pages: dict[Key, str]) -> Iterator[tuple[str, str]]:
    """Yields the path and the HTML of each page of the grid, which links to the evidence."""
    parts = list(_in_parts(sorted(report.squares), _CELLS_A_PAGE)) or [[]]
    paths = [FIRST_PAGE]
    paths += [f"{MORE_PAGES}/grid-{number}.html" for number in range(2, len(parts) + 1)]
    links = []
    for path, part in zip(paths, parts, strict=True):
        if part:
            first_name, _ = part[0]
            links.append((path, first_name))
    for path, part in zip(paths, parts, strict=True):
        names = list(dict.fromkeys(name for name, _ in part))
        top = "../" * path.count("/")
        html = _render(report, names=names, places=evidence_pages, top=top, links=links, path=path)
        yield path, html


def _in_parts(keys: Sequence[Key], size: int) -> Iterator[list[Key]]:
    """Splits sorted keys into lists of about `size`. The cells of one image stay together."""
    part: list[Key] = []
    for _, row in groupby(keys, lambda key: key[0]):
        if len(part) >= size:
            yield part
            part = []
        part += row
    if part:
        yield part


def _render(report: Report, **fields: Any) -> str:
    """Returns one page of the report as HTML. `fields` are the template's variables."""
    defaults = {"names": (), "squares": (), "places": {}, "links": (), "top": "", "is_brief": False}
    return printable(template("page.html.j2").render(defaults | fields, report=report)) + "\n"


@cache
def template(name: str) -> jinja2.Template:
    """Loads a page's template, with the style, script and helpers that all pages share."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = (_HERE / "page.css").read_text("utf-8")
    script = (_HERE / "page.js").read_text("utf-8")
    policy = f"default-src 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}"
    shared_variables = {
        "anchor": _anchor,
        "gpus": {arch: row["gpus"] for arch, row in table("archs").items()},
        "style": style,
        "script": script,
        "policy": policy,
        "version": __version__,
    }
    return environment.get_template(name, globals=shared_variables)


def _anchor(name: str, arch: int) -> str:
    """Returns the HTML id of the evidence for one image on one arch."""
    return f"sm{arch}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:10]}"


def _csp_hash(text: str) -> str:
    """Returns the hash by which a Content Security Policy allows an inline style or script."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
